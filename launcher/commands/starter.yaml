# Section 5.1 of the paper: one penalty for each feature of a logistic model.
# The paper gives no graph, dimension, batch size or steps, so these are our own.
topology: {kind: ring, nodes: 8}
problem: {name: l2-tuning}
data: {name: synthetic, features: 100, rows: 1000}
algorithm:
  name: dsgda-gt
  rounds: 1500
  inner_steps: 1
  batch_size: 64
  alpha: 10
  eta_x: 3
  eta_y: 0.001
  eta_z: 0.01
seed: 0
