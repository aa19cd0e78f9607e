"""A node's log: a file in its folder, and the terminal too if a person started it."""

import logging
import sys
from pathlib import Path

import structlog


def configure_logs(path: Path, to_terminal: bool) -> None:
    logging.raiseExceptions = False  # a full disk is reported once, by the write that matters
    logger = logging.Logger("dsbo", logging.INFO)
    logger.addHandler(logging.FileHandler(path, encoding="utf-8"))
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
