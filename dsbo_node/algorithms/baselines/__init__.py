"""This package holds the second-order methods that the paper compares with, one in each module.

Start at `d_soba`. Each class's docstring gives its update in the letters that its state uses. There
f is the upper loss, g is the lower loss, H is g's Hessian in y, and J is its cross derivative.
"""
