"""The progress bar of the Python API, for a terminal or a notebook."""

import asyncio
import contextlib
import warnings
from collections.abc import AsyncIterator

from crawler.pipeline.progress import Progress

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "IProgress not found")  # without ipywidgets, the bar is text
    from tqdm.auto import tqdm

_REFRESH_SECONDS = 0.2


@contextlib.asynccontextmanager
async def show_progress_bar(progress: Progress) -> AsyncIterator[None]:
    def refresh() -> None:
        # Journalled rows count as `initial`, so that they do not inflate the rate.
        bar.total, bar.n, bar.initial = (
            progress.total,
            progress.done,
            min(progress.done, progress.counters["kept"]),
        )
        failed = f"{progress.failures.total():,} failed" if progress.failures else ""
        state = "" if progress.state == "running" else progress.state
        bar.set_postfix_str(", ".join(filter(None, [state, failed])))

    async def refresh_periodically() -> None:
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            refresh()

    with tqdm(total=progress.total, unit=" terms") as bar:
        task = asyncio.create_task(refresh_periodically())
        try:
            yield
        finally:
            task.cancel()
            refresh()
