reference_channel: auto  # the microphone whose speech is estimated, or auto for the best one
window: 2.0              # seconds of statistics behind each filter; null gives one filter
n_fft: null              # samples in a frame; null gives about 128 ms
