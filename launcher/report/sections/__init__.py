"""This package builds the sections of a run's page, each as a sequence of blocks.

`launcher.report.run_page` lists the sections in their order. `scores` is a typical one. The section
`model` is long, so its parts have modules of their own.

Only a function that is given a site may read that site's `private/` folder. This keeps the shared
page free of anything that sites have not sent to each other.
"""
