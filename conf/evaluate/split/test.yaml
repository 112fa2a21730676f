rooms: [r3vival/abs050/*, r3vival/absRB/*, reverb/room2_*]
speech: librispeech/transcribed
noise: noise
noise_part: [0.5, 1]
turns: formats/ami_ES2004a.rttm
