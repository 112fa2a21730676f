geometry: [[-0.13, 0], [-0.05, 0], [0, 0], [0.05, 0], [0.13, 0]]  # or a file, or a preset
reference_channel: null  # null takes the middle channel
