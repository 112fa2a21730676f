defaults: [enhancer, device, _self_]
noise: null              # [start,end] in seconds, or a list of those; null finds the noise
channels: null           # the channels to use, counted from 0, such as [1,2,3,4]
plot: false              # also write sonograms, before and after, as a PNG beside the output
overwrite: false         # also replace files that are not an earlier run's results
