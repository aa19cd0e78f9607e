# The MNIST experiment of paper-mnist.yaml in a few exchanges, with no step size to choose.
topology: {kind: ring, nodes: 8}
problem: {name: l2-tuning}
data: {name: mnist, partition: iid}
algorithm: {name: dsgda-local, rounds: 60}
eval_every: 5
seed: 0
