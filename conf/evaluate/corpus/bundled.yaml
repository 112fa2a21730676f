path: null  # the bundled synthetic speech
