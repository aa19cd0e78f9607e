run: d-soba.yaml
methods:
  dsgda-gt: {eta_z: [0.01, 0.03]}
seeds: [0]
