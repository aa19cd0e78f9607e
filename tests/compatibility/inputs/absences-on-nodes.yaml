topology:
  kind: complete
  nodes:
    north: {data: north.csv}
    south: {data: south.csv}
    west: {data: west.csv, away: {from: 4, to: 7}}
problem: {name: l2-tuning}
data: {name: table, target: outcome, id: id, ignore: [seen, cost]}
algorithm: {name: dsgda-local, rounds: 12, batch_size: 16}
eval_every: 6
absence: {after: 60s}
