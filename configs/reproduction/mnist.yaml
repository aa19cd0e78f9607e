# The paper's Figure 2. Every method makes 1,000 exchanges, and each tuned one has four candidates.
run: ../paper-mnist.yaml
seeds: [0]
target: {metric: test_accuracy, value: 0.9}
scenarios:
  iid: {eval_every: 20}
  by label: {eval_every: 20, data.partition: by-label}
methods:
  dsgda-gt: {rounds: 1000, eta_x: 10, eta_z: [0.1, 0.2, 0.4, 1]}
  dsgda-gt, T = 5: {name: dsgda-gt, rounds: 200, inner_steps: 5, eta_x: 10, eta_z: [0.1, 0.2, 0.4, 1]}
  ma-dsbo: {rounds: 200, theta: 0.2, eta_x: 10, eta_z: 0.1, eta_y: [0.1, 0.2, 0.4, 1]}
  d-soba: {rounds: 1000, eta_x: 10, eta_y: [0.1, 0.2, 0.4, 1]}
  dsgda-fast: {rounds: 1000}
