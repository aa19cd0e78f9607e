"""This package deploys nodes in containers, which an engine rather than a launcher restarts.

`compose` and `kubernetes` write the files of `dsbo deploy`. Start with `container`, which says what
a node's container holds under either engine. `resource_names` names services, Jobs and volumes.
After the run, `output_sources` reads the nodes' output for `dsbo gather`, on Kubernetes through
the pods of `kubernetes_reader_pods`.
"""
