defaults: [device, _self_]
beamformer: mvdr         # or souden, gev, wiener, wpd
steps: 600
batch_size: 8            # in each process
seconds: 2.0             # the longest clip
learning_rate: 0.002
workers: 1               # DataLoader processes
checkpoint_every: 100
seed: 0
# The simulated scenes, which --inputs and --references, or --manifest, replace.
corpus: null             # a folder of speech; null is the bundled synthetic speech
noise: null              # a recording to use beside pink noise
array: circle:6:0.05     # a preset, or a table of x, y and z
rooms: 8                 # for training; three more are for validation
trouble: 0.0             # the share of clips that are silent, have dead microphones or wild gains
