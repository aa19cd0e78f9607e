"""This package writes the HTML reports of runs and comparisons, with their figures and tables.

Start with `writer`, which decides which pages a folder gets. `run_page` builds a run's page from
the modules in `sections`, which read the run through `report_inputs`. `comparison_page` builds a
comparison's page from its comparison.json. A page is plain data, made of the types in `blocks`,
until `html_renderer` fills the template in web/ with it.

A page draws its own charts in the browser. The figure files come from `figures`, which imports
matplotlib. That is slow, so it is imported only for a comparison, or for `--figures`.
"""
