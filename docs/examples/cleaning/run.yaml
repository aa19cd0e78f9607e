# Two plants look for wrong labels, trusting the rows that were checked. The data is made up,
# and the label of every pump whose number ends in 3 is flipped.
topology:
  kind: path
  nodes:
    north: {data: north.csv}
    south: {data: south.csv}
problem: {name: label-correction}
data: {name: table, target: state, id: pump, trusted: checked}
algorithm: {name: dsgda-local, rounds: 40}
