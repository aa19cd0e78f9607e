# Half of the training labels are redrawn at random. Each agent learns from the clean validation
# rows how its own labels go wrong, and writes nodes/NAME/private/suspects.csv.
topology: {kind: ring, nodes: 8}
problem: {name: label-correction}
data: {name: mnist, train_rows: 20000, val_rows: 5000, label_noise: 0.5}
algorithm: {name: dsgda-local, rounds: 40}
seed: 0
