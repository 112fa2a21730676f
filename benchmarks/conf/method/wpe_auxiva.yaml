_target_: benchmarks.chains.Chain
separation: auxiva
