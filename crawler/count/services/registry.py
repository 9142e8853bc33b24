"""Create the `Service` that the options describe."""

from collections.abc import Mapping

from crawler.count.config import Search
from crawler.count.http.request import RequestTemplate
from crawler.count.services.base import Service
from crawler.count.services.discovery import load_service_modules
from crawler.count.services.preset import Preset
from crawler.count.services.template import TemplateService
from crawler.pipeline.errors import UsageError


def get_preset_names() -> list[str]:
    load_service_modules()
    return sorted(Preset.subclasses)


def create_service(search: Search, environ: Mapping[str, str], description: bytes | None = None) -> Service:
    """`description` is the body of the document at `search.description`."""
    load_service_modules()
    if description is not None:
        from crawler.count.services.description import create_described_service

        return create_described_service(search, environ, description)
    if search.service:
        if preset := Preset.subclasses.get(search.service.lower()):
            return preset(search, environ)
        raise UsageError(
            f"there is no preset named {search.service}; choose from {', '.join(get_preset_names())}"
        )
    if not search.url:
        raise UsageError("name the service with --url TEMPLATE, --service NAME or --description URL")
    return TemplateService(search, RequestTemplate(search.url, search.headers, search.data), environ)
