defaults:
  - _self_
  - room: mirage           # or measured, meeting
  - array: mirage          # or cube, circle
  - corpus: bundled        # or folder, with corpus.path=DIR
  - noise: point           # or diffuse
  - estimator: all         # or gevd, manifold, paper, or your own with a _target_
  - beamformer: mvdr       # or robust, delay_and_sum
  - dictionary: all        # or paper, ours
  - metrics: signal        # or pystoi, meeting, der
  - experiment: sofer2021  # or ito2017
size: quick              # or full
seed: 0
scenes: null             # for each condition; null goes by size
snr: [-10, -6, -2, 2, 6, 10]
batch_size: 8            # scenes at once; use 64 or more on a GPU
shards: 1                # split the scenes between jobs: -m shards=4 'shard=range(4)'
shard: 0
device: auto             # cpu, cuda, cuda:1, ...; auto takes a GPU if there is one
