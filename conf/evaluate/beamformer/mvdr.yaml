_target_: torch_rtf.MVDR
