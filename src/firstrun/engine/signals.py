"""Stopping on Ctrl-C and SIGTERM. Left to itself, Lightning turns them into exit 1 and exit 0, or ignores them."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn


class Terminated(SystemExit):
    """SIGTERM arrived. Its exit status is 143."""


class _Interrupted(BaseException):
    """Ctrl-C, under a name that Lightning does not catch."""


def _stop(number: int, frame: object) -> NoReturn:
    raise _Interrupted if number == signal.SIGINT else Terminated(128 + number)


@contextmanager
def stoppable() -> Iterator[None]:
    """Within it, either signal stops the work at once. A handler that the caller has set stays in charge."""
    usual = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
    in_main_thread = threading.current_thread() is threading.main_thread()
    taken = [number for number, handler in usual.items() if in_main_thread and signal.getsignal(number) == handler]
    for number in taken:
        signal.signal(number, _stop)
    try:
        yield
    except _Interrupted:
        raise KeyboardInterrupt from None
    finally:
        for number in taken:
            signal.signal(number, usual[number])  # type: ignore[arg-type]
