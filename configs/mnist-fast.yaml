# The MNIST experiment of paper-mnist.yaml, with no step size to choose.
topology: {kind: ring, nodes: 8}
problem: {name: l2-tuning}
data: {name: mnist, partition: iid}
algorithm: {name: dsgda-fast, rounds: 500}
seed: 0
