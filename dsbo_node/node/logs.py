"""A node's log: a file in its folder, and the terminal too if a person started it."""

import logging
import sys
from pathlib import Path

import structlog

from dsbo_node.errors import some
from dsbo_node.events import Committed, Evaluated, Event, Started, ViewChanged, Warned

log = structlog.get_logger()


def configure_logs(path: Path, to_terminal: bool) -> None:
    logging.raiseExceptions = False  # a full disk is reported once, by the write that matters
    logger = logging.Logger("dsbo", logging.INFO)
    logger.addHandler(logging.FileHandler(path, encoding="utf-8", errors="backslashreplace"))
    if to_terminal:
        terminal = logging.StreamHandler(sys.stdout)
        # The terminal gets a failure once, readably, when the node exits.
        terminal.addFilter(lambda record: " event=failed " not in record.getMessage())
        logger.addHandler(terminal)
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.LogfmtRenderer(key_order=["timestamp", "level", "event"]),
        ],
        logger_factory=lambda: logger,
    )


def log_event(event: Event) -> None:
    match event:
        case Started():
            if event.classes:
                log.info("classes", rows=some((f"{c}: {n}" for c, n in event.classes.items()), 50))
            log.info("started", round=event.round, **event.steps)
        case ViewChanged():
            changes = {"left": some(event.left, 50), "joined": some(event.joined, 50)}
            log.info("view", round=event.round, members=event.members, **changes)
        case Evaluated(metrics=metrics):
            shown = ("val_loss", "test_accuracy", "disagreement")
            scores = {name: f"{metrics[name]:.4g}" for name in shown if name in metrics}
            log.info("evaluated", round=metrics["round"], **scores)
        case Committed():
            log.info("committed", round=event.round)
        case Warned():
            log.warning(event.warning.message)
