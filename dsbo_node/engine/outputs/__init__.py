"""This package writes what a run leaves for its users: metrics, results, traffic and a summary.

During the rounds, `progress_reporter` adds each evaluation to the `metrics_log`. Afterwards
`writer` writes all else, so start there. `process_folders` says where the files go.
"""
