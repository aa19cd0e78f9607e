topology:
  kind: path
  nodes: {north: {data: north.csv}, south: {data: misspelt.csv}}
problem: {name: l2-tuning}
data: {name: table, target: outcome, id: id, ignore: [seen, cost]}
algorithm: {name: dsgda-fast, rounds: 12, batch_size: 16}
eval_every: 6
