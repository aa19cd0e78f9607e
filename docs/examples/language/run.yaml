# The weights are the softmax of result.x["logits"]. With eta_x: 0 they stay equal.

topology: {kind: path, nodes: 2}
problem: {name: "sources.py:WeighSources"}
algorithm: {name: dsgda-local, rounds: 12, local_steps: 4, batch_size: 4, alpha: 2}
eval_every: 6
eval_rows: 32
