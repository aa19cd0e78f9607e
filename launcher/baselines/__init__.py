"""Two baselines show what a run was worth: the run without tuning, and each site alone.

`frozen_x` gives the plan of the first, which tells whether tuning helped. `sites_alone` trains the
second, which tells whether joining the other sites helped; `cross_fitting` finds it more rows to
score. `baseline_comparison` reads the outcomes, and gives the verdicts.
"""
