geometry: cube
reference_channel: 0
