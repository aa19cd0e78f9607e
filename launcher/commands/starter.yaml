# Try it with `dsbo run run.yaml`, and check your edits with `dsbo check run.yaml`.

topology: {kind: ring, nodes: 4}   # or star, torus, ..., or the path of a topology file
problem: {name: l2-tuning}         # or your own: {name: problem.py:MyProblem}
data: {name: synthetic}            # or {name: mnist, partition: by-label}
algorithm:
  name: dsgda-local                # chooses its own step sizes, and how many steps a round takes
  rounds: 50                       # one exchange each
eval_every: 5
seed: 0

# stop: {metric: val_loss, patience: 20}
