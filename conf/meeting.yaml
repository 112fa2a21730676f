defaults: [device, evaluate/meeting_fields, _self_]
mode: auto               # offline or online; auto is offline for files and online for a pipe
speakers: null           # how many there are; null counts them
voices: auto             # link places by voice if the voices extra is installed; null does not
seats: null              # with an array: azimuths in degrees, such as [0,90,200]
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
clips: false             # also write a clip for each turn, and a Lhotse manifest of them
transcript: false        # also write each speaker's words, as SegLST
recogniser: openai/whisper-base  # for the transcript: a Whisper on the hub, or a folder
overwrite: false         # also replace files that are not an earlier run's, and redo what is done
shards: 1                # split the recordings between jobs: -m shards=4 'shard=range(4)'
shard: 0
