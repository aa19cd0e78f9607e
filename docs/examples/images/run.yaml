# Each site has a folder with a subfolder for each class. `python draw.py` here makes two.

topology:
  kind: path
  nodes:
    north: {data: north}
    south: {data: south}
problem:
  name: l2-tuning
  params: {model: cnn}      # or a pretrained network: "hf:microsoft/resnet-18"
data: {name: images, size: 32}
algorithm: {name: dsgda-local, rounds: 10, local_steps: 10, batch_size: 32}
