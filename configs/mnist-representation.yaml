# A small CNN as x under a linear head as y. The backbone learns from the validation rows.
topology: {kind: ring, nodes: 8}
problem: {name: hyper-representation, params: {backbone: cnn}}
data: {name: mnist, train_rows: 30000, val_rows: 30000}
algorithm: {name: dsgda-fast, rounds: 1000, batch_size: 64}
eval_every: 200
seed: 0
