names: null  # what the labels allow; or stoi, estoi, si_sdr, sdr, pesq, der, count, wer, cpwer
stoi: torch
recogniser: openai/whisper-base  # or a _target_
collar: 0.5
