"""This package uses a finished run's model: it predicts, and gives its terms and exports.

`saved_model` reads a result, and `coefficients` and `curves` put its weights into the columns'
units. Those three need no torch. The others do, so callers import them only when needed.

`trained_model` rebuilds the run's problem with its trained x and y. `file_predictor` streams a file
through that: `input_reader` turns each piece into features, and `output_columns` its scores into a
table. `in_memory_input` lets a DataFrame or an array stand for the file. An export to ONNX begins
in `onnx_export`.
"""
