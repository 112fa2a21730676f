_target_: torch_rtf.Enhancer
reference_channel: auto
window: 2.0
n_fft: null
