sources: 2
file: null     # a recording to play; null is pink noise, or babble in a meeting
floor_db: -40  # white noise in each microphone, relative to the rest
lowest_hz: 100 # of the pink noise, as a loudspeaker plays it
