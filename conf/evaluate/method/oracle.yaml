_target_: torch_rtf.evaluation.OracleMask
