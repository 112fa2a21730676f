_target_: torch_rtf.evaluation.Meetings
array: null  # a preset or a table; null takes the manifest's
dictionary: null
mode: offline
chain: default
