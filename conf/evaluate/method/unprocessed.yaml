_target_: torch_rtf.evaluation.Unprocessed
