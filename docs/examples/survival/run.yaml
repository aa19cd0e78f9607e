# Two plants learn how soon a pump fails. The rows are made up.
topology:
  kind: path
  nodes:
    north: {data: north.csv}
    south: {data: south.csv}
problem: {name: l2-tuning, params: {model: additive, site_effects: true}}
data:
  name: table
  id: pump
  task: survival
  target: failed      # whether it happened
  duration: days      # until it happened, or until the pump was last seen running
  ignore: [leaks]     # They are known only afterwards.
algorithm: {name: dsgda-local}
