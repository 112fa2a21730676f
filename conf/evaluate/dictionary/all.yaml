# Speech entries, then the noise entry.
designs: [physical/physical, physical/data, data/physical, data/data, online, offline]
