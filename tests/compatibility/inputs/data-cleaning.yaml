topology:
  kind: path
  nodes: {north: {data: north.csv}, south: {data: south.csv}}
problem: {name: data-cleaning}
data: {name: table, target: outcome, id: id, ignore: [seen, cost]}
algorithm: {name: dsgda-fast, rounds: 12, batch_size: 16}
eval_every: 6
