defaults: [calibration, device, _self_]
reference_channel: 0     # the microphone that the RTFs are relative to
epsilon: null            # kernel width over the median squared distance; null cross-validates
rank: null               # eigenvectors in the paper's projection; null cross-validates
joint: true              # one graph for all microphones; false gives each its own
plot: true               # also write the spectrum and embedding, as a PNG beside the output
