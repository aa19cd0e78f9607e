# The paper's Figure 2. Every method makes 1,000 exchanges, and each tuned one has 20 candidates.
run: ../paper-mnist.yaml
figures: []
scenarios:
  iid: {eval_every: 1000}
  by label: {eval_every: 1000, data.partition: by-label}
methods:
  dsgda-gt: {rounds: 1000, eta_x: [30, 300, 3000, 30000, 300000], eta_z: [0.05, 0.1, 0.2, 0.4]}
  dsgda-gt, T = 5:
    {name: dsgda-gt, rounds: 200, inner_steps: 5, eta_x: [100, 1000, 10000, 100000, 1000000], eta_z: [0.05, 0.1, 0.2, 0.4]}
  ma-dsbo: {rounds: 200, theta: 0.2, eta_z: 0.05, eta_x: [1, 100, 10000, 1000000, 100000000], eta_y: [0.2, 0.4, 0.8, 1.6]}
  d-soba: &soba {name: d-soba, rounds: 1000, eta_x: [3, 10, 30, 100, 300], eta_y: [0.2, 0.4, 0.8, 1.6]}
  d-soba, exact diffusion: {<<: *soba, correction: exact-diffusion, eta_x: [1, 3, 10, 30, 100]}
  d-soba, tracking: {<<: *soba, correction: tracking}
  dsgda-fast: {rounds: 1000}
