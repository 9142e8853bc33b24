"""The event loop: uvloop, or plain asyncio where uvloop does not exist."""

import asyncio
import contextlib
import sys
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_SIGNAL_CHECK_SECONDS = 0.1

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop

__all__ = ["new_event_loop", "run_blocking"]


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` to completion, also from a thread whose own loop is running, as in a notebook."""
    loop = new_event_loop()
    task = loop.create_task(coroutine)
    finished = threading.Event()

    def run_loop() -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(asyncio.wait([task]))
        finally:
            finished.set()

    threading.Thread(target=run_loop, name="crawler-loop", daemon=True).start()
    try:
        # Python runs a signal's handler only in the main thread, and not while that is blocked in a call
        # that began after the signal arrived.
        while not finished.wait(_SIGNAL_CHECK_SECONDS):
            pass
    except KeyboardInterrupt:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(task.cancel)
        finished.wait()
        raise
    return task.result()
