topology:
  kind: path
  nodes: {north: {data: large-north.csv}, south: {data: large-south.csv}}
problem: {name: l2-tuning}
data: {name: table, target: outcome}
algorithm: {name: dsgda-local, rounds: 40}
eval_every: 10
privacy: {epsilon: 8}
