topology: {kind: ring, nodes: 3}
problem: {name: cnn.py:DecayedCnn}
data: {name: mnist, train_rows: 6000, val_rows: 1500}
algorithm: {name: dsgda-fast, rounds: 200, batch_size: 32}
