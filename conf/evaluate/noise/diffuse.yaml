sources: 12    # around the walls
file: null
floor_db: -30
lowest_hz: 100
