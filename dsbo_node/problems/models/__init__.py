"""This package builds the models that `problem.params.model` can name.

Start at `architectures`, which has one class for each kind of model, and is the place to add one.
`networks` builds the layers of the built-in models, and `lora` puts adapters on a pretrained one.
"""
