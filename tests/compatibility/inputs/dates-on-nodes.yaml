topology:
  kind: path
  nodes: {north: {data: north.csv}, south: {data: south.csv}}
problem: {name: l2-tuning}
data: {name: table, target: outcome, id: id, ignore: cost, dates: {seen: "%Y-%m-%d"}}
algorithm: {name: dsgda-local, rounds: 12, batch_size: 16}
eval_every: 6
