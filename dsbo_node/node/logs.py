"""A node's log goes to a file in its folder, and to the terminal if a person started it."""

import logging
import sys
from pathlib import Path

import structlog

from dsbo_node.common.errors import join_limited
from dsbo_node.common.progress import WorkProgressed
from dsbo_node.lifecycle.ending import Ending
from dsbo_node.lifecycle.engine_events import (
    CheckpointCommitted,
    Event,
    ModelEvaluated,
    RunStarted,
    ViewChanged,
    WarningIssued,
)

_LOGGED_METRICS = ("val_loss", "test_accuracy", "disagreement")
_MAX_LISTED = 50
_FILE_ONLY = "file only"

log = structlog.get_logger()
_file_only_log = structlog.get_logger(_FILE_ONLY)


def configure_logs(path: Path, to_terminal: bool) -> None:
    logging.raiseExceptions = False  # A full disk is reported once, by the write that matters.
    file = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    usual_logger = logging.Logger("dsbo", logging.INFO)
    usual_logger.addHandler(file)
    if to_terminal:
        usual_logger.addHandler(logging.StreamHandler(sys.stdout))
    file_logger = logging.Logger(_FILE_ONLY, logging.INFO)
    file_logger.addHandler(file)
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.LogfmtRenderer(key_order=["timestamp", "level", "event"]),
        ],
        logger_factory=lambda name=None: file_logger if name == _FILE_ONLY else usual_logger,
    )


def log_event(event: Event) -> None:
    match event:
        case RunStarted():
            if event.classes:
                counts = [f"{name}: {rows}" for name, rows in event.classes.items()]
                log.info("classes", rows=join_limited(counts, _MAX_LISTED))
            log.info("started", round=event.round, **event.steps)
        case ViewChanged():
            log.info(
                "view",
                round=event.round,
                members=event.members,
                left=join_limited(event.left, _MAX_LISTED),
                joined=join_limited(event.joined, _MAX_LISTED),
            )
        case ModelEvaluated(metrics=metrics):
            scores = {name: f"{metrics[name]:.4g}" for name in _LOGGED_METRICS if name in metrics}
            log.info("evaluated", round=metrics["round"], **scores)
        case WorkProgressed():
            log.info(event.task, done=f"{event.share:.0%}")
        case CheckpointCommitted():
            log.info("committed", round=event.round)
        case WarningIssued(warning=warning) if warning.is_note:
            log.info(warning.message)
        case WarningIssued():
            log.warning(event.warning.message)


def log_ending(ending: Ending, has_checkpoints: bool) -> None:
    if ending.failure:  # The terminal gets a failure only once, readably, when the node exits.
        _file_only_log.info(ending.status, cause=ending.failure.message)
    elif has_checkpoints:
        log.info(ending.status, kept=ending.saved.describe())
    else:
        log.info(ending.status)
