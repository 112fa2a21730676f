responses: ???        # a folder, npz, SOFA file or MIRaGe tree
sample_rate: null     # for an npz that does not state it
training: 0.8
