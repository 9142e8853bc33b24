"""The bounded, ordered map."""

import asyncio

import pytest

from crawler.pipeline.ordered import map_ordered


async def iterate_items(*items):
    for item in items:
        if isinstance(item, Exception):
            raise item
        yield item


async def test_results_behind_a_slow_one_count_against_the_window():
    slow, submitted = asyncio.Future(), []

    def submit(item):
        submitted.append(item)
        return slow if item == 0 else asyncio.ensure_future(asyncio.sleep(0, item))

    results = map_ordered(submit, iterate_items(*range(100)), window=10)
    first_batch = asyncio.ensure_future(anext(results))
    for _ in range(50):
        await asyncio.sleep(0)
    assert (len(submitted), first_batch.done()) == (10, False)
    slow.set_result(0)
    assert [*await first_batch, *[item async for batch in results for item in batch]] == list(range(100))


async def test_an_error_in_the_source_follows_the_earlier_results():
    results = map_ordered(
        lambda item: asyncio.ensure_future(asyncio.sleep(0, item)), iterate_items(1, KeyError()), window=5
    )
    assert await anext(results) == [1]
    with pytest.raises(KeyError):
        await anext(results)


async def test_an_error_in_a_future_cancels_the_later_ones():
    failed, later = asyncio.Future(), asyncio.Future()
    failed.set_exception(KeyError())
    with pytest.raises(KeyError):
        await anext(map_ordered(lambda future: future, iterate_items(failed, later), window=5))
    assert later.cancelled()
