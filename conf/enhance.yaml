defaults: [enhancer, device, _self_]
noise: null              # [start,end] in seconds, or a list of those; null finds the noise
target: null             # the same, where one talker speaks; only that talker is kept
channels: null           # the channels to use, counted from 0, such as [1,2,3,4]
sample_rate: null        # of raw PCM on standard input
channels_in: null        # of raw PCM on standard input
sample_format: s16le     # of raw PCM, in and out: or s24le, s24_32le, s32le, f32le
plot: false              # also write sonograms, before and after, as a PNG beside the output
overwrite: false         # also replace files that are not an earlier run's results
