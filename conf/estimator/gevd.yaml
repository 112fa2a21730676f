methods: [gevd]
