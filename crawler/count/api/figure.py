"""`--plot`: feeds a job's rows to the plot that suits them."""

import asyncio
import contextlib
import operator
from collections.abc import AsyncIterator, Sequence
from typing import Any

from crawler.count.expansion.rows import ROW_FIELDS, ExpandedBatch, WriteFunction
from crawler.count.job import Job
from crawler.count.models import QueryResult
from crawler.count.records import RecordBatch
from crawler.pipeline.plots import HeatMap, TopTermsPlot, TrendPlot
from crawler.pipeline.sink import open_sink

_get_trend_row = operator.itemgetter(*map(ROW_FIELDS.index, ("term", "other", "year", "count", "total")))
_get_heat_map_row = operator.itemgetter(
    *map(ROW_FIELDS.index, ("term", "other", "count", "term_count", "other_count", "jaccard", "npmi"))
)


@contextlib.asynccontextmanager
async def open_figure(job: Job, path: str | None) -> AsyncIterator[WriteFunction]:
    """A sink that adds its figure to `job.progress`, and writes it to `path`."""
    search = job.plan.search
    plot = TrendPlot() if search.years else HeatMap() if job.expansion else TopTermsPlot()

    async def write(batch: RecordBatch | ExpandedBatch, start: int, results: Sequence[QueryResult]) -> None:
        rows: list[tuple[Any, ...]] = []
        if isinstance(batch, RecordBatch):
            pairs = zip(batch.terms[start : start + len(results)], results, strict=True)
            rows = [(term, result.hit_count) for term, result in pairs]
        elif batch.records and search.years:
            rows = [
                (f"{term} + {other}" if term and other else term, *values)
                for term, other, *values in map(_get_trend_row, batch.create_rows(start, results))
            ]
        elif batch.records:
            rows = list(map(_get_heat_map_row, batch.create_rows(start, results)))
        plot.add_rows(row for row in rows if row[0])

    async with open_sink(path) if path else contextlib.nullcontext() as sink:
        yield write
        figure = await asyncio.to_thread(plot.render)
        job.progress.figures.append(figure)
        if sink:
            await sink.write(figure.encode())
