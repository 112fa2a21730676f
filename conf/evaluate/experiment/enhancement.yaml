# @package _global_
defaults:
  - files
  - override /method: enhancer
  - override /split: test
experiment: enhancement
data: ${oc.env:TORCH_RTF_DATA,null}  # the folder of responses, speech and noise
max_delay: 0
