methods: [paper]
