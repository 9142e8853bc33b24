"""`--dry-run`: the job with a map stage that prints each query and sends nothing."""

import contextlib
import math
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterable, Sequence

from crawler.count.expansion.rows import Batch, Counted
from crawler.count.job import Job, map_records
from crawler.count.journal.index import ResultIndex
from crawler.count.journal.session import Journal
from crawler.count.models import QueryKey, QueryResult
from crawler.count.records import RecordBatch
from crawler.count.scheduler.limits import RequestLimits
from crawler.count.throttle.controller import ThrottleController
from crawler.pipeline.sink import Sink, open_sink
from crawler.pipeline.source import STDIO

_UNSENT = QueryResult(None, "dry-run", "", 0)


async def print_dry_run(job: Job, records: AsyncGenerator[RecordBatch]) -> None:
    """Write each distinct query that the job would send, and then its estimate, to standard output."""
    async with contextlib.AsyncExitStack() as stack:
        preview = job.journal and (await stack.enter_async_context(job.journal)).create_update_preview()
        if preview:
            await stack.enter_async_context(preview)
        sink = await stack.enter_async_context(open_sink(STDIO))
        printer = _QueryPrinter(job, sink, stack.enter_context(contextlib.closing(ResultIndex())), preview)
        row_count = 0
        async with (
            contextlib.aclosing(records),
            contextlib.aclosing(map_records(job, records, printer.count)) as rows,
        ):
            async for batch, _, results in rows:
                if isinstance(batch, RecordBatch) or batch.records:
                    row_count += len(results)
        estimate = _estimate_job(job, row_count, printer.totals)
        await sink.write(
            "".join(["\n", *(f"{name}: {value}\n" for name, value in estimate.items())]).encode()
        )


class _QueryPrinter:
    def __init__(self, job: Job, sink: Sink, seen: ResultIndex, update_preview: Journal | None) -> None:
        self.totals = Counter[str]()
        """Distinct keys: `journalled`, `invalid`, `unsent`, the `reusable` part of those, and `searches`."""
        self._service = job.plan.service
        self._sink = sink
        self._seen = seen
        self._update_preview = update_preview

    async def count(self, batches: AsyncIterable[Batch]) -> AsyncGenerator[Counted[Batch]]:
        async for batch in batches:
            results = [batch.known_results.get(index, _UNSENT) for index in range(len(batch.keys))]
            new = {key: result for key, result in zip(batch.keys, results, strict=True) if result.status}
            for key in self._seen.find(list(new)):
                del new[key]
            self._seen.insert(new.items())
            await self._print_queries([key for key, result in new.items() if result is _UNSENT])
            for result in new.values():
                if result is not _UNSENT:
                    self.totals["journalled" if result.retrieved_at else "invalid"] += 1
            yield batch, 0, results

    async def _print_queries(self, keys: Sequence[QueryKey]) -> None:
        service = self._service
        invalid = service.validate_keys(keys)
        keys = [key for key in keys if key not in invalid]
        if self._update_preview:
            self.totals["reusable"] += await self._update_preview.restore_results(keys, {})
        search_count = len({*map(service.get_search_id, keys)} if service.keys_per_search > 1 else keys)
        self.totals.update(invalid=len(invalid), unsent=len(keys), searches=search_count)
        await self._sink.write("".join([f"{service.describe_query(key)}\n" for key in keys]).encode())


def _estimate_job(job: Job, row_count: int, totals: Counter[str]) -> dict[str, str]:
    plan, service = job.plan, job.plan.service
    throttle = ThrottleController(plan.max_concurrency, plan.rate)
    batch_size = RequestLimits(throttle, plan.get_scheduler_config(is_stream=False)).batch_size
    request_count = math.ceil(totals["searches"] / batch_size)
    notes = ["plus up to 10% to verify zeros"]
    if plan.search.cross is not None:
        notes.append("minus the pairs in which a single count is 0")
    estimate = {
        "rows": f"{row_count:,}",
        "distinct queries": f"{totals['unsent'] + totals['journalled']:,}",
        "counts in the journal": f"{totals['journalled'] + totals['reusable']:,}",
        "requests": f"{request_count:,} ({', '.join(notes)})" if request_count else "0",
    }
    if totals["reusable"]:
        estimate["counts in the journal"] += f" ({totals['reusable']:,} are requested again without --update)"
    if totals["invalid"]:
        estimate["invalid queries"] = f"{totals['invalid']:,}"
    if plan.rate:
        seconds = totals["searches"] / plan.rate.per_second  # in a batch, each search counts against the rate
        estimate["time"] = f"{_format_duration(seconds)} at {plan.rate}"
    if cost := service.estimate_cost(request_count):
        estimate["cost"] = cost
    if plan.search.max_requests and request_count > plan.search.max_requests:
        estimate["runs"] = (
            f"at least {math.ceil(request_count / plan.search.max_requests):,} under --max-requests"
        )
    return estimate


def _format_duration(seconds: float) -> str:
    minutes, remainder = divmod(math.ceil(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours:,} h {minutes} min"
    return f"{minutes} min {remainder} s" if minutes else f"{remainder} s"
