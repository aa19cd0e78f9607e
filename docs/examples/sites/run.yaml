# Three plants learn which pumps are worn. Each reads only its own file. The data is made up.
topology:
  kind: path
  nodes:
    north: {data: north.csv}
    south: {data: south.csv}
    west: {data: west.csv}
problem: {name: l2-tuning}
data: {name: table, target: state, id: pump}
algorithm: {name: dsgda-local, rounds: 60}
