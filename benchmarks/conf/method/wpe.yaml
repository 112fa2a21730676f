_target_: benchmarks.chains.Chain
