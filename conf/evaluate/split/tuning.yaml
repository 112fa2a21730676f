rooms: [r3vival/abs000/*, r3vival/abs100/*, reverb/room1_*]
speech: librispeech/untranscribed
noise: noise
noise_part: [0, 0.5]
turns: formats/ami_ES2014c_ref.rttm
