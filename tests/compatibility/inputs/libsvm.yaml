topology:
  kind: path
  nodes: {north: {data: north.svm}, south: {data: south.svm}}
problem: {name: l2-tuning}
data: {name: table}
algorithm: {name: dsgda-fast, rounds: 12, batch_size: 16}
eval_every: 6
