"""This package turns users' own tables into tensors that mean the same at every site.

Start at `pipeline`, which takes a run's files through these steps:

1. `loader` reads every file and reports all `issues` at once. A file passes through one of the
   `readers`, then `columns`, which gives
   each column its role and its type.
2. `splits` decides which rows each site has in which split.
3. In an `agreement`, the sites compare their columns, and fit one encoder to their statistics.
4. The encoder, in `encoding`, turns the rows into tensors.

To add a file format, see `readers`. To add a statistic of the columns, see `agreement.protocol`.
"""
