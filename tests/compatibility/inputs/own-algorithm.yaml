topology: {kind: ring, nodes: 3}
problem: {name: l2-tuning}
data: {name: synthetic, features: 4, rows: 80}
algorithm: {name: "descent.py:Descent", rounds: 12, batch_size: 16}
eval_every: 6
