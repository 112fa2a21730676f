defaults: [device, _self_]
mode: auto               # offline or online; auto is offline for files and online for a pipe
seats: null              # azimuths in degrees, such as [0,90,200]; null discovers them
reference_channel: auto  # the microphone whose speech is estimated; auto is the first that works
chain: default           # or paper: the dictionary's own masks, GEVD and MVDR
channels: null           # the channels to use, counted from 0, such as [1,2,3,4]
density: cacg            # with --array: or watson, as in the paper
azimuths: 36             # with --array: how many directions, or a list in degrees
elevations: 20.0         # with --array: degrees above the array, or a list
distance: null           # with --array: metres, for spherical waves
sample_rate: null        # of raw PCM on standard input
channels_in: null        # of raw PCM on standard input
sample_format: s16le     # of raw PCM: or s24le, s24_32le, s32le, f32le, or ALSA's name for one
plot: true               # also write a timeline picture
overwrite: false         # also replace files that are not an earlier run's results
