"""A service that the user describes with `--url` and `--data`, or with a description document."""

import json
import re
from collections.abc import Mapping, Sequence
from urllib.parse import unquote_plus

from crawler.count.config import Search, parse_years
from crawler.count.http.request import HttpRequest, RequestBuilder, RequestTemplate
from crawler.count.models import Failure, HttpResponse, InvalidQueryError, QueryKey
from crawler.count.query.builder import OTHER, YEAR, require_alphanumeric
from crawler.count.query.template import TERM, Template
from crawler.count.response.parser import ResponseParser
from crawler.count.services.base import Service
from crawler.count.services.engines.omega import list_feed_query_variables, request_exact_totals
from crawler.count.services.limits import Endpoint, find_published_limit
from crawler.pipeline.errors import UsageError

_CONJUNCTION = r"""(?x) (?<![\w:\\-]) (?P<prefix>(?:[\w.]+:)?(?P<quote>\\?")?) \$\{(?:term|other)\}
    (?P<suffix>(?(quote)(?P=quote))(?:\[[\w/ ]+\])?) \s+ (?:(?:AND|and|&&)\s+|(?(quote)|(?!)))
    (?P=prefix) \$\{(?:term|other)\} (?P=suffix) (?![\[~])"""


class TemplateService(Service):
    def __init__(
        self,
        search: Search,
        template: RequestTemplate,
        environ: Mapping[str, str],
        *,
        is_ascii_only: bool = False,
    ) -> None:
        self.builder = RequestBuilder(request_exact_totals(template), environ)
        self.builder.require_placeholder()
        super().__init__(search, self.builder.variables)
        _validate_options(search, self.builder)
        self.parser = ResponseParser(search.count_path, f"{template.url}\n{template.data or ''}")
        self.limit = find_published_limit(Endpoint(template, environ)) or self.limit
        self.described_url = template.url if template.named_url else None
        self._is_ascii_only = is_ascii_only
        names = list_feed_query_variables(template)
        self._word_indexes = [index for index, name in enumerate(self.variables) if name in names]
        """The values of a key that need a letter or a digit."""
        self.set_control(None)

    def get_default_value(self, variable: str) -> str:
        """A template cannot omit its year filter, so a bare term is searched in the first year."""
        return str(parse_years(self.search.years)[0]) if variable == YEAR and self.search.years else ""

    def select_keys_to_validate(self, keys: Sequence[QueryKey]) -> Sequence[QueryKey]:
        return keys if self._is_ascii_only or self._word_indexes else super().select_keys_to_validate(keys)

    def validate_key(self, key: QueryKey) -> None:
        self.builder.validate(self._get_values(key))
        if self._is_ascii_only and not "".join(key).isascii():
            raise InvalidQueryError("the service does not accept UTF-8, so only ASCII terms can be sent")
        for index in self._word_indexes:
            if value := key if isinstance(key, str) else key[index]:
                require_alphanumeric(value)

    def build_request(self, keys: Sequence[QueryKey], batched: bool) -> HttpRequest:
        key = keys[0]
        return self.builder.build(key if type(key) is str else self._get_values(key))

    def parse_response(
        self, response: HttpResponse, keys: Sequence[QueryKey], batched: bool
    ) -> list[int | Failure]:
        result = self.parser.parse_count(response)
        return [result] if type(result) is int else self.redact_failures([result], response, keys, batched)

    def describe_query(self, key: QueryKey) -> str:
        if self.validate_keys([key]):
            return ""
        request = self.builder.describe(self.build_request([key], False))
        return f"{request.url} {request.body}" if request.body else request.url

    def _get_values(self, key: QueryKey) -> str | list[str]:
        if isinstance(key, str):
            return key
        cells = dict(zip(self.variables, key, strict=True))
        if self.search.cross is not None:
            # The conjunction of a term with itself is its single count.
            cells[OTHER] = cells[OTHER] or cells[TERM]
        return [cells[name] for name in self.builder.variables]


def _validate_options(search: Search, builder: RequestBuilder) -> None:
    preset_options = {
        "--field": search.field,
        "--query": search.query,
        "--match": search.match != "phrase",
        "--synonyms": search.synonyms,
        "--exclude": search.exclude,
        "--date-field": search.date_field,
    }
    for option, value in preset_options.items():
        if value:
            raise UsageError(
                f"{option} works only with --service: in a template, write the query around ${{term}}"
            )
    if search.years and YEAR not in builder.variables:
        raise UsageError("--years needs --service, or ${year} in the template")
    if search.cross is not None and not (OTHER in builder.variables and _is_symmetric(builder.template)):
        raise UsageError(
            "--cross needs --service, or a template that requires ${term} and ${other} in the same way, "
            """as in 'q="${term}" AND "${other}"'"""
        )


def _is_symmetric(template: RequestTemplate) -> bool:
    """Whether the template is a conjunction, so that (a, b) equals (b, a), and (a, a) counts `a` alone."""
    text = unquote_plus(Template(template.url).normalize())
    if template.data:
        body = Template(template.data, "json" if template.data.lstrip().startswith(("{", "[")) else "text")
        body_text = body.normalize()
        try:
            text += json.dumps(_merge_conjuncts(json.loads(body_text)))
        except (ValueError, RecursionError):
            text += f"\n{unquote_plus(body_text)}"

    def remove_pair(pair: re.Match[str]) -> str:
        return "" if "${term}" in pair[0] and "${other}" in pair[0] else pair[0]

    return not re.search(r"\$\{(?:term|other)\}", re.sub(_CONJUNCTION, remove_pair, text))


def _merge_conjuncts(value: object) -> object:
    """Remove from each `must` or `filter` array the clauses that differ only in `${term}` and `${other}`."""
    if isinstance(value, list):
        return [_merge_conjuncts(item) for item in value]
    if not isinstance(value, dict):
        return value
    merged = {}
    for name, member in value.items():
        if name in ("must", "filter") and isinstance(member, list):
            clauses = [json.dumps(clause) for clause in member]
            pairs = [
                (text, text.replace("${term}", "${other}")) for text in clauses if "${other}" not in text
            ]
            paired = {text for pair in pairs if pair[1] in clauses for text in pair}
            member = [clause for clause, text in zip(member, clauses, strict=True) if text not in paired]
        merged[name] = _merge_conjuncts(member)
    return merged
