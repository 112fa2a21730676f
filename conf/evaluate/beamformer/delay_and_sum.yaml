_target_: torch_rtf.MVDR
loading: 1000000
