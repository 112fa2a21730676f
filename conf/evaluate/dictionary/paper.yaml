designs: [physical/physical, physical/data, data/physical, data/data]
