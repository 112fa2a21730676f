_target_: torch_rtf.evaluation.methods.trained
path: ???  # a checkpoint of train, or its folder
