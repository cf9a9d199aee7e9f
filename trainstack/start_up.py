"""For our own short-lived processes, whose time goes mostly into imports."""

import atexit
import gc


def spare_the_collector() -> None:
    """Imports make many objects and little garbage, and none needs collecting at exit."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
