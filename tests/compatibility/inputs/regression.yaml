topology:
  kind: path
  links: {latency: 1ms, loss: 0.2}
  nodes: {north: {data: north.csv}, south: {data: south.csv}}
problem: {name: l2-tuning}
data: {name: table, target: cost, task: regression, id: id, ignore: [seen, outcome]}
algorithm: {name: dsgda-gt, rounds: 12, batch_size: 16, inner_steps: 2}
eval_every: 6
compression: 4-bit
stop: {patience: 900}
