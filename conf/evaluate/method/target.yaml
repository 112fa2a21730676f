defaults: [enhancer, _self_]
_target_: torch_rtf.evaluation.methods.Targeted
