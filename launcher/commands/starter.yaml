# Try it with `dsbo run run.yaml`, and check your edits with `dsbo check run.yaml`.

topology: {kind: ring, nodes: 4}   # or star, torus, ..., or the path of a topology file
problem: {name: l2-tuning}         # or label-correction, or your own: problem.py:MyProblem
data:
  name: synthetic                  # or mnist, or table
  holdout_fraction: 0.25           # rows that nothing is fitted on, for a score to believe
algorithm:
  name: dsgda-local                # chooses its own step sizes, and how many steps a round takes
  rounds: 50                       # one exchange each
stop: {metric: holdout_loss, patience: 25}
seed: 0
