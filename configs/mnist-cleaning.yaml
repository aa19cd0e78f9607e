# Half of the training labels are redrawn at random. Each agent learns a weight for each of its
# own rows from the clean validation rows, and writes nodes/NAME/private/suspects.csv.
topology: {kind: ring, nodes: 8}
problem: {name: data-cleaning}
data: {name: mnist, train_rows: 20000, val_rows: 5000, label_noise: 0.5}
algorithm: {name: dsgda-fast, rounds: 1000}
seed: 0
