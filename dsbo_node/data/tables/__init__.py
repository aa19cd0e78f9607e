"""This package turns users' own tables into tensors that mean the same at every site.

Start at `pipeline`, which takes a run's files through these stages. A stage imports only from
those before it, and the contract in `pyproject.toml` must list each new module.

1. One of the `readers` turns a file into an Arrow table, and works out how the file was saved.
2. `columns` gives each column its role and its type, which makes a `TypedTable`.
3. The `loader` does both for all of a site's files. It collects their `issues`, and an
   `issue_report` tells of all at once, with the lines of a run file that would mend them.
4. `splits` decides which rows each site has in which split.
5. In an `agreement`, the sites compare their columns, and fit one `TableEncoder` to their
   statistics. That class is in `encoding`, and a result carries it for predicting.
6. `site_tensors` encodes each site's splits, after `site_preparation` has dealt with the cells
   that a site must not train on as they are.

`name_normalisation` and `yes_no` say when two headers or two levels are the same, and
`arrow_arrays` converts between Arrow and NumPy.

To add a file format, see `readers`. To add a statistic of the columns, see `agreement.protocol`.
"""
