"""Two baselines show what a run was worth: the run with x frozen, and each site alone.

`frozen_x` gives the plan of the first, which tells whether tuning helped. `sites_alone` trains the
second, which tells whether joining the other sites helped.
"""
