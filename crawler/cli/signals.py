"""SIGINT, SIGTERM and SIGHUP end a command after its cleanup, with exit status 128 + the signal's number."""

import gc
import signal
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn


class SignalInterrupt(KeyboardInterrupt):
    """Raised in the main thread by a signal that arrives outside `run_job`."""

    def __init__(self, signal_number: int) -> None:
        self.exit_status = 128 + signal_number


def raise_interrupt(signal_number: int, _frame: object) -> NoReturn:
    raise SignalInterrupt(signal_number)


def install_signal_handler(handler: Callable[[int, object], None]) -> None:
    signal.signal(signal.SIGINT, handler)
    signal.signal(signal.SIGTERM, handler)
    # Windows has no SIGHUP, and under nohup it must stay ignored.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, handler)


def run_job(job: Coroutine[Any, Any, int]) -> int:
    """Run `job` on a new event loop and return its exit status. A signal cancels it."""
    import asyncio

    from crawler.pipeline.loop import new_event_loop

    gc.freeze()  # later collections skip the imported modules
    loop = new_event_loop()
    task = loop.create_task(job)
    received_signals: list[int] = []

    def cancel_job(signal_number: int, _frame: object) -> None:
        if not received_signals:
            loop.call_soon_threadsafe(task.cancel)
        received_signals.append(signal_number)

    install_signal_handler(cancel_job)
    try:
        return loop.run_until_complete(task)
    except asyncio.CancelledError:
        if not received_signals:
            raise RuntimeError("the job was cancelled without a signal") from None
        return 128 + received_signals[0]
