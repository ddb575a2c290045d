"""Waiting on conditions. The limit is there to end a failing test; it is no claim about speed."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

PATIENCE_SECONDS = float(os.environ.get("E2E_PATIENCE_SECONDS", 60))
PAUSE_SECONDS = 0.05


def until(
    condition: Callable[[], T], what: str, meanwhile: Callable[[], object] = lambda: None, pause: float = PAUSE_SECONDS
) -> T:
    """Returns the condition's first truthy value."""
    __tracebackhide__ = True
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {what}")
        meanwhile()
        time.sleep(pause)
    return value


def until_equal(read: Callable[[], T], expected: T) -> None:
    __tracebackhide__ = True
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (seen := read()) != expected:
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting\n  expected {expected}\n  last saw {seen}")
        time.sleep(PAUSE_SECONDS)
