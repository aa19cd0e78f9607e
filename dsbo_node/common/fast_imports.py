"""Python's garbage collector doubles the time that torch takes to import, and finds nothing."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Pause the collector for a block that makes many lasting objects, as a large import does."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # Otherwise the program has frozen objects on purpose.
            # This moves the new objects to the oldest generation, which is seldom searched.
            gc.freeze()
            gc.unfreeze()
        gc.enable()
