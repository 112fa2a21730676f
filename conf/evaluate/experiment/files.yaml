# @package _global_
defaults:
  - override /method: enhancer
  - override /metrics: auto
  - override /room: null
  - override /array: null
  - override /corpus: null
  - override /noise: null
  - override /estimator: null
  - override /beamformer: null
  - override /dictionary: null
experiment: files
size: full
channels: null           # the microphones to use, counted from 0, such as [1,2,3,4]
max_delay: 0.1           # a reference that leads or lags by up to so many seconds is moved
images: false            # true if a reference's channels are one source at each microphone
