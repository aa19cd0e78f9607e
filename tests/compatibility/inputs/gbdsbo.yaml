topology: {kind: ring, nodes: 3}
problem: {name: l2-tuning}
data: {name: synthetic, features: 4, rows: 80}
algorithm: {name: gbdsbo, rounds: 12, batch_size: 16, eta_x: 0.05, eta_y: 0.003, terms: 2, curvature: 50}
eval_every: 6
