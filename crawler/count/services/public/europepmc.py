"""Europe PMC."""

from crawler.count.http.request import CONTACT_VARIABLE
from crawler.count.models import Failure
from crawler.count.query.nodes import YearRange
from crawler.count.query.syntax import TextSyntax
from crawler.count.response.documents import Element, JsonObject, find_text, get_strings
from crawler.count.response.errors import report_service_error
from crawler.count.response.extraction import ExtractedCount, parse_count
from crawler.count.response.formats import register_json_format, register_xml_format
from crawler.count.services.limits import Endpoint, PublishedLimit, register_limit
from crawler.count.services.preset import Preset

_LOCATION = "www.ebi.ac.uk/europepmc"
_VERSION_ONLY = Failure("service-error", "the response has only a version number", is_retryable=True)


class _Syntax(TextSyntax):
    def render_years(self, years: YearRange) -> str:
        if years.first == years.last:
            return f"PUB_YEAR:{years.first}"
        return f"PUB_YEAR:[{years.first} TO {years.last}]"


class EuropePmc(Preset):
    name = "europepmc"
    default_url = f"https://{_LOCATION}/webservices/rest/search"
    query_parameter = "query"
    control_term = "protein"

    def configure(self) -> None:
        self.reject_raw_field()
        self.syntax = _Syntax(prefix=f"{self.search.field.upper()}:" if self.search.field else "")
        self.parameters = {
            "format": "json",
            "resultType": "idlist",
            "pageSize": "1",
            "synonym": "false",
            "email": self.get_variable(CONTACT_VARIABLE),
        }


@register_limit
def get_limit(endpoint: Endpoint) -> PublishedLimit | None:
    return PublishedLimit("500/m") if f"{endpoint.host}{endpoint.path}".startswith(_LOCATION) else None


@register_json_format("Europe PMC JSON", "hitCount", "errMsg", "version")
def extract_json_count(document: JsonObject) -> ExtractedCount | None:
    if "errCode" in document and (messages := get_strings(document.get("errMsg"))):
        failure = report_service_error(messages[0], status=document["errCode"])
        return ExtractedCount("hitCount", document.get("hitCount"), failure)
    if "hitCount" in document and document.keys() & {"request", "resultList", "version"}:
        return ExtractedCount("hitCount", document["hitCount"])
    return ExtractedCount("hitCount", None, _VERSION_ONLY) if document.keys() == {"version"} else None


@register_xml_format("Europe PMC XML", "responseWrapper", "errorBean", results_element="resultList")
def extract_xml_count(root: Element) -> ExtractedCount:
    failure = _VERSION_ONLY if len(root) == 1 and find_text(root, "version") else None
    if message := find_text(root, "errMsg"):
        failure = report_service_error(message, status=parse_count(find_text(root, "errCode")))
    return ExtractedCount("/responseWrapper/hitCount", find_text(root, "hitCount"), failure)
