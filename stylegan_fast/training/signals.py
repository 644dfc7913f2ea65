"""Putting off Ctrl-C, SIGTERM and a lost terminal's SIGHUP until a run can stop without loss."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

_DEFAULTS: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
_HANG_UP = getattr(signal, "SIGHUP", None)  # Windows has none
if _HANG_UP is not None:
    _DEFAULTS[_HANG_UP] = signal.SIG_DFL


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields a list that receives the signals. A second Ctrl-C or SIGTERM acts at once. A caller's handlers stay."""
    caught: list[int] = []
    on_main = threading.current_thread() is threading.main_thread()  # no other may set a handler
    taken = [number for number, default in _DEFAULTS.items() if on_main and signal.getsignal(number) == default]

    def restore(but: int | None = None) -> None:
        for number in set(taken) - {but}:
            signal.signal(number, _DEFAULTS[number])

    def note(number: int, frame: object) -> None:
        caught.append(number)
        restore(but=_HANG_UP)  # the shell and the kernel each send one

    try:
        for number in taken:
            signal.signal(number, note)
        yield caught
    finally:
        restore()
