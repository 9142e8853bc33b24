"""Turns the user's options into all that is needed to send requests."""

import asyncio
import dataclasses
import logging
import os
from dataclasses import dataclass
from math import inf

from crawler.count.config import Search
from crawler.count.http.network import resolve_addresses
from crawler.count.http.request import HttpRequest, RequestBuilder, RequestTemplate
from crawler.count.models import Failure, HttpResponse
from crawler.count.query.template import Template
from crawler.count.scheduler.state import SchedulerConfig
from crawler.count.services.base import Service
from crawler.count.services.registry import create_service
from crawler.count.throttle.limits import Rate, get_default_concurrency, parse_rate
from crawler.pipeline.errors import Stopped, UsageError

log = logging.getLogger("crawler")


@dataclass(frozen=True, repr=False)
class Plan:
    """It can be pickled, and has no `repr`, since it holds secrets."""

    search: Search
    service: Service
    max_concurrency: int
    rate: Rate | None
    request_count: int
    """The requests that were sent to make the plan."""

    @property
    def request_budget(self) -> float:
        """What is left of `--max-requests`."""
        return (self.search.max_requests or inf) - self.request_count

    def get_scheduler_config(self, *, is_stream: bool) -> SchedulerConfig:
        search, service = self.search, self.service
        return SchedulerConfig(
            max_concurrency=self.max_concurrency,
            rate=self.rate,
            retries=search.retries,
            max_outage=search.max_outage,
            max_requests=search.max_requests,
            batch_size=service.batch_size,
            get_search_id=service.get_search_id if service.keys_per_search > 1 else None,
            accepted_statuses=search.accept,
            is_stream=is_stream,
            service_name=service.builder.describe().url.partition("?")[0],
            control_key=service.control_key,
            is_control_trusted=search.control is None,
        )


async def create_plan(search: Search) -> Plan:
    """`search` comes from `resolve_search`. At most a description is requested."""
    rate = parse_rate(search.rate) if search.rate else None
    if search.description:
        builder = RequestBuilder(RequestTemplate(search.description, search.headers), os.environ)
        description = await _fetch_description(search, builder)
        try:
            service = create_service(search, os.environ, description)
        except UsageError as error:
            raise UsageError(builder.redactor.redact(str(error))) from None
    else:
        service = create_service(search, os.environ)
    max_concurrency = (
        search.concurrency
        or service.limit.concurrency
        or get_default_concurrency(await resolve_addresses(service.builder.url))
    )
    rate = rate or (parse_rate(service.limit.rate) if service.limit.rate else None)
    return Plan(search, service, max_concurrency, rate, request_count=int(bool(search.description)))


async def run_preflight(plan: Plan) -> Plan:
    """Run the service's checks of the index and its fields, within `--rate` and `--max-requests`."""
    from crawler.count.http.client import HttpClient

    request_count, max_requests = plan.request_count, plan.search.max_requests

    async def count_request() -> None:
        nonlocal request_count
        if max_requests is not None and request_count >= max_requests:
            raise Stopped(f"--max-requests {max_requests} has been reached")
        request_count += 1

    async def send(request: HttpRequest) -> HttpResponse | Failure:
        await count_request()
        async with HttpClient(plan.search, before_extra_request=count_request, one_off=True) as client:
            response = await client.send(request)
        if plan.rate:
            await asyncio.sleep(1 / plan.rate.per_second)
        return response

    for notice in await plan.service.run_preflight(send):
        log.warning("%s", notice)
    return dataclasses.replace(plan, request_count=request_count)


async def _fetch_description(search: Search, builder: RequestBuilder) -> bytes:
    from crawler.count.http.client import HttpClient

    if Template(search.description or "").variables:
        raise UsageError("--description takes the address of a document, which cannot hold ${term}")
    async with HttpClient(search, one_off=True) as client:
        response = await client.send(builder.build(""))
    if isinstance(response, HttpResponse):
        if response.status == 200:
            return response.body
        response = Failure(
            "http", f"HTTP {response.status}", response.status == 429 or response.status >= 500
        )
    error_type = Stopped if response.is_retryable else UsageError
    raise error_type(f"cannot fetch the description at {builder.describe().url}: {response.detail}")
