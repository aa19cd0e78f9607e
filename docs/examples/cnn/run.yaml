topology: {kind: ring, nodes: 3}
problem: {name: cnn.py:DecayedCnn}
data: {name: mnist, train_rows: 6000, val_rows: 1500}
algorithm: {name: dsgda-local, rounds: 8, batch_size: 32}
eval_every: 2
