methods: [manifold]
