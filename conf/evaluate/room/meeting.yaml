size: [6.4, 5.2, 2.8]
t60: 0.5
responses: null
turns: null           # an RTTM file to copy the turn-taking from
