topology: {kind: ring, nodes: 4}
problem: {name: l2-tuning}
data: {name: synthetic, features: 30, rows: 300}
algorithm: {name: gossip.py:GossipDsgda, rounds: 300, params: {eta_z: 0.03}}
eval_every: 10
