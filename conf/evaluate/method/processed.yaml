_target_: torch_rtf.evaluation.Processed
path: ???  # a folder of files, named like the inputs
