"""A task says what kind of thing a model predicts. This module names the tasks and their traits.

What follows from a task in training stands in its `Loss`, and `problems.losses` lists the steps for
adding one. Code that has only a stored model asks `data.input_spec.get_task`.
"""

from typing import Literal

Task = Literal["classification", "regression", "counts", "survival"]

# These tasks model how often events happen over a `duration`. A row's target is then two numbers:
# its events, and its duration.
RATE_TASKS: tuple[Task, ...] = ("counts", "survival")
