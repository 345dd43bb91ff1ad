"""Stopping without loss, whether Ctrl-C, a service manager or a closed terminal asks for it."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

TERMINATING = [number for number in signal.Signals if number.name in {"SIGTERM", "SIGHUP"}]


class Terminated(KeyboardInterrupt):
    """Whatever tidies up after Ctrl-C does so after this too. Its argument is the signal."""


@contextmanager
def _handling(
    numbers: Iterable[int], handler: Callable[[int, FrameType | None], None]
) -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # no other gets a signal
            for number in numbers:
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


@contextmanager
def terminating_as_ctrl_c() -> Iterator[None]:
    """Raise `Terminated` in place of dying. A signal that is ignored, as under nohup, stays so."""
    raised = False

    def stop(number: int, _: FrameType | None) -> None:
        nonlocal raised
        if not raised:  # shells and `timeout` send two, and the second would cut the tidying short
            raised = True
            raise Terminated(number)

    with _handling([n for n in TERMINATING if signal.getsignal(n) == signal.SIG_DFL], stop):
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C and its like until the block has ended."""
    handled = [n for n in (signal.SIGINT, *TERMINATING) if callable(signal.getsignal(n))]
    arrived: list[int] = []
    try:
        with _handling(handled, lambda number, _: arrived.append(number)):
            yield
    finally:
        for number in arrived:
            signal.raise_signal(number)
