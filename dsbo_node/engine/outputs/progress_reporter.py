"""This hook tells the user of each round and each evaluation."""

from dsbo_node.engine.hooks.base import Hook
from dsbo_node.engine.outputs.metrics_log import MetricsLog
from dsbo_node.engine.stepping.algorithm_runner import AlgorithmRunner
from dsbo_node.lifecycle.engine_events import EventSink, ModelEvaluated, RoundReached
from dsbo_node.run_directory.metrics_file import Metrics


class ProgressReporter(Hook):
    """This hook emits the events of the rounds, and adds each evaluation to metrics.jsonl.

    It must be the first hook, because a launcher holds a round back by blocking on its event.
    """

    def __init__(self, metrics_log: MetricsLog, emit: EventSink) -> None:
        self._metrics_log = metrics_log
        self._emit = emit

    def on_round_start(self, runner: AlgorithmRunner) -> None:
        self._emit(RoundReached(runner.done))

    def on_metrics(self, metrics: Metrics) -> None:
        self._metrics_log.add(metrics)
        self._emit(ModelEvaluated(metrics))

    def on_checkpoint(self, runner: AlgorithmRunner) -> None:
        # A checkpoint must not survive a power cut that takes the lines before it.
        self._metrics_log.sync()
