mode: offline            # or online, which is causal; a pipe always is
dereverberate: true      # false gives the speech as the reference microphone hears it
reference_channel: auto  # the microphone whose speech is estimated, or auto for the best one
window: 2.0              # seconds of statistics behind each filter; null gives one filter
n_fft: null              # samples in a frame; null uses about 128 and 64 ms
config: {}               # fields of EnhancerConfig, as in +config.least_gain=0.5
