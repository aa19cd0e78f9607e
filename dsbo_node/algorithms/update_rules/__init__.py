"""An update rule takes the local steps of `dsgda-local` for one block of y.

Start at `base`, which has the interface. `catalog` chooses a rule for each block.
"""
