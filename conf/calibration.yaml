channels: null           # the channels to use, counted from 0, such as [1,2,3,4]
sample_rate: null        # in Hz, for an npz file that does not state it
n_fft: null              # samples in a frame; the default follows the sample rate
mirage_array: 2          # which array of a MIRaGe tree, from 1 to 6
mirage_t60: null         # which T60 of a MIRaGe tree, in ms, if it holds several
