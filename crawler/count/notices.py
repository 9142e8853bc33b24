"""The notices that a job logs once, so that a mistake is seen before hours have passed."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator

from crawler.count.expansion.years import get_values
from crawler.count.models import KeyBatch
from crawler.count.plan import Plan
from crawler.count.query.syntax import is_query_syntax
from crawler.pipeline.progress import Progress

_SAMPLE_SECONDS = 2.0
_LONG_JOB_SECONDS = 10.0

log = logging.getLogger("crawler")


def describe_first_query(batch: KeyBatch, plan: Plan, progress: Progress) -> None:
    """Add the first valid query of `batch` to the metadata. Under a preset, log it too."""
    search, service = plan.search, plan.service
    keys = [key for index, key in enumerate(batch.keys) if index not in batch.known_results]
    terms = [get_values(key)[0] for key in keys]
    valid_keys = (
        key for key, term in zip(keys, terms, strict=True) if term and not service.validate_keys([key])
    )
    if (key := next(valid_keys, None)) is None:
        return
    progress.metadata["query"] = query = service.describe_query(key)
    if search.service:
        example = (
            None if search.raw or search.match != "phrase" else next(filter(is_query_syntax, terms), None)
        )
        hint = f"; each term is a phrase, so add --raw if {example!r} is meant as a query" if example else ""
        log.info("%s: the first query is %s%s", search.service, query, hint)


def log_unchecked_zeros(progress: Progress) -> None:
    """The level is ERROR, which `--quiet` does not hide."""
    if zero_count := progress.counters["unchecked"]:
        log.error(
            "%s unchecked: no term had a hit, so the service may be down or its index empty; "
            "--control TERM verifies zeros with a term that has hits",
            "1 zero is" if zero_count == 1 else f"{zero_count:,} zeros are",
        )


@contextlib.contextmanager
def warn_if_long(progress: Progress) -> Iterator[None]:
    """Log that a job without a journal cannot resume, if its initial speed predicts a long run."""

    def check_speed() -> None:
        if progress.total is None or progress.total * _SAMPLE_SECONDS > progress.done * _LONG_JOB_SECONDS:
            log.info("a job on standard output cannot resume: name an OUTPUT file to make it safe to stop")

    timer = asyncio.get_running_loop().call_later(_SAMPLE_SECONDS, check_speed)
    try:
        yield
    finally:
        timer.cancel()
