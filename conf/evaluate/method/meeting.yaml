defaults: [/meeting_fields@_here_, _self_]
_target_: torch_rtf.evaluation.Meetings
array: null        # a preset, a table, or manifest for each recording's own; null is no geometry
dictionary: null
true_turns: false  # separate by the reference RTTM
mode: offline
speakers: null
voices: auto
chain: default
