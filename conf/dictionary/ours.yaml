designs: [online, offline]
