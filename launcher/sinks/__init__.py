"""These sinks pass a run's events on to places other than the terminal.

`user_callback` calls the function given to `dsbo.run`. `metrics_logging` serves `log_to`, and
writes to a `MetricsStore` such as TensorBoard's or MLflow's. Both get each evaluation once through
`evaluation_deduplicator`, so start there. `launcher_warnings` brings warnings into the summary.
"""
