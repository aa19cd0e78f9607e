# The paper's Figure 1. Every method makes 1,000 exchanges, and each tuned one has four candidates.
run: ../paper-synthetic.yaml
seeds: [0]
target: {metric: val_loss, value: 0.2}
scenarios:
  iid: {eval_every: 20}
  by label: {eval_every: 20, data.partition: by-label}
methods:
  dsgda-gt: {rounds: 1000, eta_x: [10, 100], eta_z: [0.01, 0.04]}
  dsgda-gt, T = 5: {name: dsgda-gt, rounds: 200, inner_steps: 5, eta_x: [30, 300], eta_z: [0.01, 0.04]}
  ma-dsbo: {rounds: 200, theta: 0.2, eta_x: [30, 300], eta_y: [0.01, 0.04]}
  d-soba: {rounds: 1000, eta_x: [10, 100], eta_y: [0.01, 0.04]}
  dsgda-fast: {rounds: 1000}
