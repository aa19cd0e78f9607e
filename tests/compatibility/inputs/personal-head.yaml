topology: {kind: ring, nodes: 3}
problem: {name: hyper-representation, params: {head: personal, widths: [4]}}
data: {name: synthetic, features: 4, rows: 80}
algorithm: {name: dsgda-gt, rounds: 12, batch_size: 16}
eval_every: 6
