# Made-up reviews at two sites. South has reversed most of its labels, but for the checked rows.

topology:
  kind: path
  nodes:
    north: {data: north.csv}
    south: {data: south.csv}
problem:
  name: label-correction
  params: {model: "hf:sentence-transformers/all-MiniLM-L6-v2"}   # add lora: 4 to tune the network
data: {name: table, text: review, target: opinion, id: id, trusted: checked}
algorithm: {name: dsgda-local, rounds: 60}
