"""This package has the basis functions of an additive model, and how sites agree on them.

An additive model is a linear model of many fixed functions of a table's features. Start at `basis`,
which describes those functions, and `expansion`, which computes them. Before round 1, the sites
agree on `knots` from summed histograms. Then each makes its `own_fit`, and they agree on `pairs`
and `fine_detail` from sums about its residuals.
"""
