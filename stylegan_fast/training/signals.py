"""Putting off Ctrl-C and SIGTERM until a run can stop without loss."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

_DEFAULTS: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields a list that receives the first signal. A second acts at once, and a caller's own handlers are kept."""
    caught: list[int] = []
    on_main = threading.current_thread() is threading.main_thread()  # no other may set a handler
    taken = [number for number, default in _DEFAULTS.items() if on_main and signal.getsignal(number) == default]

    def restore() -> None:
        for number in taken:
            signal.signal(number, _DEFAULTS[number])

    def note(number: int, frame: object) -> None:
        caught.append(number)
        restore()

    try:
        for number in taken:
            signal.signal(number, note)
        yield caught
    finally:
        restore()
