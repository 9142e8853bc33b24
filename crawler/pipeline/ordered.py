"""The map stage: bounded and ordered.

An item counts against the window until the consumer takes its result, so results that wait behind a slow one
are bounded too. `submit` decides how many items run at once.
"""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


async def map_ordered(
    submit: Callable[[T], "asyncio.Future[R]"], items: AsyncIterable[T], *, window: int
) -> AsyncGenerator[list[R]]:
    """Yield the results of `items` in input order, in batches of those that are ready.

    `submit` starts the work on an item. An error in a future or in `items` is raised in its turn.
    """
    pending: deque[asyncio.Future[R]] = deque()
    capacity, changed = asyncio.Semaphore(window), asyncio.Event()

    async def submit_items() -> None:
        async for item in items:
            await capacity.acquire()
            pending.append(submit(item))
            pending[-1].add_done_callback(lambda _: changed.set())

    producer = asyncio.create_task(submit_items())
    producer.add_done_callback(lambda _: changed.set())
    try:
        while pending or not producer.done():
            results: list[R] = []
            while pending and pending[0].done() and not (results and pending[0].exception()):
                results.append(pending.popleft().result())
                capacity.release()
            if results:
                yield results
            else:
                changed.clear()
                await changed.wait()
        producer.result()
    finally:
        producer.cancel()
        await asyncio.gather(producer, return_exceptions=True)
        for future in pending:
            if not future.cancel() and not future.cancelled():
                future.exception()  # retrieved, so that asyncio does not log it
