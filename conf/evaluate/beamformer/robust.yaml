_target_: torch_rtf.MVDR
loading: 0.01
