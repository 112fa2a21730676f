audio: true              # put audio players in the page
