defaults: [enhancer, device, _self_]
snr: 0.0                 # dB at the first microphone
t60: 0.3                 # reverberation time in seconds
seed: 0
overwrite: false         # also replace files that are not an earlier run's results
