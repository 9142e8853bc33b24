"""The request fingerprint in journals of format 1, which version 0.1.0 wrote.

Every pattern and string here is part of that format, so nothing is shared with the current request code.
"""

import hashlib
import html
import json
import re
from collections.abc import Callable, Mapping
from urllib.parse import quote, unquote

from crawler.count.config import Search

_TERM, _HIDDEN = "xq7term7slot7qx", "xq7hidden7qx"
_SAMPLE_TERMS = ["crawler", 'a:b "c"']
_PLACEHOLDER = re.compile(
    r"(?P<literal>\$\$\{|\{\{(?:term|searchTerms\??)\}\})|\$?\{(?:term|searchTerms\??|env:(?P<name>[^{}]*))\}"
    r"|(?P<column>\$\{[^{}]+\})"
)
"""`literal` and `column` are newer syntax: the hash must be that of the request which they produce now."""
_CREDENTIAL = re.compile(
    r"(key|token|secret|passw(or)?d|pwd|signature|credentials?|authorization|cookie|(app|client)[-_]?id"
    r"|(^|[-_.])(auth|sig|pass|session|jwt))$",
    re.IGNORECASE,
)
_OTHER_KEY = re.compile(
    r"(?!.*(api|access|app|auth|client|consumer|dev|licen[cs]e|private|secret|subscription|user|ws)).*[a-z].*key",
    re.IGNORECASE,
)
_PARAMETER = re.compile(r"(?:^|[?&])(?P<name>[^?&=/]+)=(?P<value>[^&]*)")
_JSON_MEMBER = re.compile(r'"(?P<name>[^"\\]+)"\s*:\s*"(?P<value>(?:[^"\\]|\\.)*)"')
_ESCAPES: dict[str, Callable[[str], str]] = {
    "json": lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    "xml": html.escape,
    "form": lambda text: quote(text, safe=""),
}
_DEFAULT_URLS = {
    "pubmed": "https://eutils.ncbi.nlm.nih.gov/entrez/eutils/esearch.fcgi",
    "europepmc": "https://www.ebi.ac.uk/europepmc/webservices/rest/search",
    "arxiv": "https://export.arxiv.org/api/query",
    "openalex": "https://api.openalex.org/works",
    "mediawiki": "https://en.wikipedia.org/w/api.php",
}


def compute_format1_fingerprint(
    search: Search, environ: Mapping[str, str], described_url: str | None = None
) -> str | None:
    """Return the hash that 0.1.0 stored for `search`, or None if 0.1.0 could not send its requests.

    `described_url` is the URL template that `search.description` supplied.
    """
    if any(
        (search.query, search.synonyms, search.exclude, search.years, search.cross, search.match != "phrase")
    ):
        return None
    headers = {name.lower(): value for name, value in search.headers.items()}
    url, data, queries = described_url or search.url or "", search.data, _SAMPLE_TERMS

    def expand(text: str, escape: Callable[[str, re.Match[str]], str]) -> str:
        def replace(match: re.Match[str]) -> str:
            if match["column"]:
                raise KeyError(match["column"])
            if match["literal"]:
                return match[0].replace("$$", "$")
            name = match["name"]
            if name is None or _CREDENTIAL.search(name) or name == "CRAWLER_CONTACT":
                return escape(_TERM if name is None else _HIDDEN, match)
            return escape(environ[name].strip(), match)

        return _PLACEHOLDER.sub(replace, text)

    def escape_in_body(value: str, match: re.Match[str]) -> str:
        strings = re.finditer(r'"(?:[^"\\]|\\.)*"', match.string)
        is_bare = syntax == "json" and not any(s.start() < match.start() < s.end() for s in strings)
        value = _ESCAPES.get(syntax, str)(value)
        return f'"{value}"' if is_bare else value

    try:
        if search.service:
            url, data, queries = _build_preset(search)
            if data:
                headers = {"content-type": "application/x-ndjson", "accept-encoding": "identity"} | headers
        content_type = headers.get("content-type", "").lower()
        first = _PLACEHOLDER.sub(_TERM, data or "").lstrip()[:1]
        inferred = {"{": "json", "[": "json", "<": "xml"}.get(first, "text" if content_type else "form")
        syntax = next((name for name in _ESCAPES if name in content_type), inferred)
        body = data and _omit_credentials(expand(data, escape_in_body), syntax == "json")
        url = _omit_credentials(expand(url, _escape_in_url).strip(), False)
        headers = {name: expand(text, lambda value, _: value).strip() for name, text in headers.items()}
    except KeyError:
        return None
    parts = [
        "GET" if data is None else "POST",
        re.sub("[?&]", "&", url),
        body,
        sorted(
            item for item in headers.items() if not _CREDENTIAL.search(item[0]) and _HIDDEN not in item[1]
        ),
        search.count_path,
        queries,
    ]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _escape_in_url(value: str, match: re.Match[str]) -> str:
    before, after = match.string[: match.start()], match.string[match.end() :]
    if "?" in before or ("://" in before and "@" in after.partition("/")[0].partition("?")[0]):
        return quote(value, safe="")
    return quote(value) if before.count("/") > 2 else value


def _omit_credentials(text: str, is_json: bool) -> str:
    def replace(field: re.Match[str]) -> str:
        name, value = field["name"], field["value"]
        is_credential = (
            _CREDENTIAL.search(unquote(name)) and _TERM not in value and not _OTHER_KEY.fullmatch(name)
        )
        return "" if value == _HIDDEN or is_credential else field[0]

    return re.sub(r'(?<=://)[^/?"]*@', "", (_JSON_MEMBER if is_json else _PARAMETER).sub(replace, text))


def _build_preset(search: Search) -> tuple[str, str | None, list[str]]:
    """Return the URL, the body and the sample queries, without the credentials that the hash omits."""
    name, field, raw = (search.service or "").lower(), search.field or "", search.raw
    base, _, own_query = (search.url or _DEFAULT_URLS[name]).strip().partition("#")[0].partition("?")
    base = base.rstrip("/")
    has_path = base.count("/") > 2
    data, prefix, suffix, phrase = None, "", "", '"a:b c"'
    match name:
        case "solr":
            base += "" if base.endswith(("/select", "/query", "/search")) else "/select"
            fields = [] if search.field is None else [f"df={field}", *(["defType=lucene"] if field else [])]
            parameters = ["q=${term}", *fields, "rows=0", "wt=json", "echoParams=none", "expandMacros=false"]
            phrase = r'"a:b \"c\""'
        case "opensearch" | "elasticsearch":
            base = re.sub("/_(?:search|msearch|count)$", "", base) + "/_msearch"
            members = [
                "hits.total",
                "timed_out",
                "terminated_early",
                "_shards",
                "_clusters",
                "error",
                "status",
            ]
            parameters = [",responses.".join(["filter_path=error,status", *members])]
            data, raw = _build_msearch_body(field, raw), True
        case "omega":
            code = {"title": "S", "author": "A", "topic": "B"}.get(field, field)
            query = f"P.{code}=${{term}}" if code else "P=${term}"
            parameters = [query, "FMT=xml" if raw else "FMT=opensearch", "MINHITS=2000000000"]
        case "pubmed":
            fields = [f"field={field}"] if raw and search.field is not None else []
            parameters = ["db=pubmed", "term=${term}", *fields, "retmax=0", "retmode=json", "tool=crawler"]
            suffix = field and f"[{field}]"
        case "europepmc":
            parameters = ["query=${term}", "format=json", "resultType=idlist", "pageSize=1", "synonym=false"]
            prefix = field and f"{field.upper()}:"
        case "arxiv":
            parameters = ["search_query=${term}", "max_results=1"]
            prefix = {"title": "ti", "abstract": "abs", "author": "au", "": "all"}.get(field, field) + ":"
        case "mediawiki":
            base += "" if base.endswith(".php") else "/api.php" if has_path else "/w/api.php"
            parameters = [
                "action=query",
                "list=search",
                "srsearch=${term}",
                "srwhat=text",
                "srinfo=totalhits",
            ]
            parameters += "srprop=", "srlimit=1", "maxlag=5", "format=json", "formatversion=2"
            prefix = {"": "", "title": "intitle:", "source": "insource:"}[field]
        case "openalex" if field.rpartition(".")[2] == "search":  # 0.1.0 sent only the stemmed searches
            query = "search=${term}" if field == "search" else f"filter={field}:${{term}}"
            parameters = [query, "per_page=1", "select=id"]
        case _:
            raise KeyError(name)
    if name in _DEFAULT_URLS and name != "mediawiki" and not has_path:
        base += "/" + _DEFAULT_URLS[name].split("/", 3)[3]
    own = [pair for pair in own_query.split("&") if pair]
    own_names = {pair.partition("=")[0] for pair in own}
    added = [quote(pair, safe="${}:,=") for pair in parameters if pair.partition("=")[0] not in own_names]
    queries = _SAMPLE_TERMS if raw else [prefix + text + suffix for text in ('"crawler"', phrase)]
    return f"{base}?{'&'.join(added + own)}", data, queries


def _build_msearch_body(field: str, raw: bool) -> str:
    names = [name.strip() for name in field.split(",") if name.strip()]
    fields = {"fields": names} if names else {}
    query: object = {"multi_match": {"query": "${term}", "type": "phrase", **fields}}
    if raw:
        query = {"query_string": {"query": "${term}", **fields}}
    elif len(names) == 1 and "*" not in names[0]:
        query = {"match_phrase": {names[0]: "${term}"}}
    lines = {"request_cache": False}, {"size": 0, "track_total_hits": True, "query": query}
    return "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
