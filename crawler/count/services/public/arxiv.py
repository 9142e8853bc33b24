"""arXiv. Its response is an OpenSearch feed."""

from crawler.count.query.nodes import YearRange
from crawler.count.query.syntax import TextSyntax
from crawler.count.services.limits import Endpoint, PublishedLimit, register_limit
from crawler.count.services.preset import Preset
from crawler.pipeline.errors import UsageError

_HOST = "export.arxiv.org"
_FIELDS = ("all", "ti", "abs", "au", "co", "jr", "cat", "rn")
_FIELD_ALIASES = {"title": "ti", "abstract": "abs", "author": "au"}


class _Syntax(TextSyntax):
    not_separator = " ANDNOT "

    def render_years(self, years: YearRange) -> str:
        return f"submittedDate:[{years.first}01010000 TO {years.last}12312359]"


class Arxiv(Preset):
    name = "arxiv"
    default_url = f"https://{_HOST}/api/query"
    query_parameter = "search_query"

    def configure(self) -> None:
        self.reject_raw_field()
        field = _FIELD_ALIASES.get(self.search.field or "", self.search.field or "all")
        if field not in _FIELDS:
            raise UsageError(f"arXiv's --field is one of {', '.join(_FIELDS)}, got {field}")
        self.syntax = _Syntax(prefix=f"{field}:")
        self.parameters = {"max_results": "1"}
        self.headers = self.get_contact_headers()
        self.control_term = "all:electron" if self.search.raw else "electron"


@register_limit
def get_limit(endpoint: Endpoint) -> PublishedLimit | None:
    return PublishedLimit("1/3s", 1, throttling_status=406) if endpoint.host in (_HOST, "arxiv.org") else None
