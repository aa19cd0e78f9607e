"""This package is `dsbo compare`, which tunes several methods and compares the best of each.

A comparison file names methods, scenarios and seeds. A setting with a list of values gives a method
several candidates, and a trial is one run of one candidate, in one scenario, with one seed.

Start with `runner`. It has `trial_planning` turn the file into trials, runs this shard's trials in
a `TrialExecutor`, picks each method's best candidate with `method_results`, and writes the tables.
`launcher.report` then makes the page and the figures. `api` holds the public `dsbo.compare`.
"""
