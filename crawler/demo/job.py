"""Choose the demo's collection and terms for the options of a job."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from crawler.demo.corpus import ARCHIVE_TERMS, TERMS
from crawler.demo.query_dsl import DATE_FIELD, TEXT_FIELD
from crawler.pipeline.errors import UsageError

_PRESET_OPTIONS = ("years", "cross", "synonyms", "exclude")


class DemoJob(NamedTuple):
    search_options: dict[str, Any]
    """The fields of `Search` to replace."""
    terms: list[str]


def configure_job(address: str, options: Mapping[str, Any]) -> DemoJob:
    """`options` are the fields of the user's `Search`. Those that need a preset select the archive."""
    if options["query"] is not None:
        raise UsageError("--demo does not support --query: use --service and --url")
    if options["match"] == "phrase" and all(options[name] is None for name in _PRESET_OPTIONS):
        return DemoJob({"url": address + "/search?q=${term}"}, TERMS)
    search_options = {
        "service": "opensearch",
        "url": f"{address}/archive",
        "field": options["field"] or TEXT_FIELD,
    }
    if options["years"]:
        search_options["date_field"] = options["date_field"] or DATE_FIELD
    return DemoJob(search_options, ARCHIVE_TERMS)
