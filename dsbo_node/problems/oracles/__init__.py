"""An oracle gives an algorithm the gradients of a problem, over flat variables.

Start at `base`, which has the interface, and then read `non_private`, which implements it. That
oracle runs the problem's losses under autograd through `per_agent_caller`, or its own formulas
through `closed_form`. The oracle that clips and adds noise is in `dsbo_node.privacy.gradients`.
"""
