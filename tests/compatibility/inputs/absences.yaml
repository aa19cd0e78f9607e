topology:
  kind: complete
  nodes:
    north: {data: north.csv}
    south: {data: south.csv}
    west: {data: west.csv, away: {from: 9, to: 14}}
problem: {name: l2-tuning}
data: {name: table, target: outcome, id: id, ignore: [seen, cost]}
algorithm: {name: dsgda-gt, rounds: 12, batch_size: 16}
eval_every: 6
