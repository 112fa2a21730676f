names: [der]
