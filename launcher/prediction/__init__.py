"""This package uses a finished run's model: it predicts, and gives its terms and exports.

Start with `trained_model`, which rebuilds the run's problem with its trained x and y. A prediction
has `input_reader` turn a file into features, and `output_columns` turn the scores into a table.
`in_memory_input` lets a DataFrame or an array stand for that file. `coefficients` and `curves`
put a model into the columns' units, and an export to ONNX begins in `onnx_export`. Nearly all of
these modules import torch, so callers import them only when needed.
"""
