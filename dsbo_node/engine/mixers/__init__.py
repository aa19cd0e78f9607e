"""This package implements the `Mixer` that an algorithm sends its tensors through.

Start at `mixer_stack`, which puts the layers together. From the top, `multi_step_mixer` repeats an
exchange, `mixer` fuses the tensors into one message, and `compression` shrinks it with `codecs`.
"""
