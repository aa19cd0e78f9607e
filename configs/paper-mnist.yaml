# Section 5.2 of the paper: one penalty for each pixel of a softmax model on MNIST.
# The paper gives no graph, batch size or steps, so these are our own.
topology: {kind: ring, nodes: 8}
problem: {name: l2-tuning}
data: {name: mnist, partition: iid}
algorithm:
  name: dsgda-gt
  rounds: 3000
  inner_steps: 1
  batch_size: 64
  alpha: 10
  eta_x: 10
  eta_y: 0.02
  eta_z: 0.2
seed: 0
