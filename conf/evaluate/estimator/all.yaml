methods: [gevd, centre, paper, manifold, true_rtf]
