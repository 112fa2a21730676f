_target_: torch_rtf.Enhancer
mode: offline
dereverberate: true
reference_channel: auto
window: 2.0
n_fft: null
config: {}
