"""A mock of each public service that parses its query language and evaluates it on a corpus."""

import re

from aiohttp import web

from tests.services.samples import create_atom, create_mediawiki_json, create_pubmed_json

_TOKEN = re.compile(
    r"""\s*(?: (?P<operator>ANDNOT\b|AND\b|OR\b|NOT\b|[()-])
      | (?:(?P<prefix>\w+):)?"(?P<phrase>[^"]*)"(?:\[(?P<tag>\w+)\])?
      | (?:PUB_YEAR|submittedDate):\[(?P<first>\d{4})\d*\ TO\ (?P<last>\d{4})\d*\]
      | (?:PUB_YEAR|creationdate):(?P<comparison>[<>]=)?(?P<year>\d{4})
      | (?P<all>all\[sb\]) )""",
    re.X,
)
_TITLE_NAMES = {"ti", "TITLE", "intitle"}


class PublicMock:
    """It rejects a query that it cannot parse, or whose meaning would depend on operator precedence."""

    def __init__(self, corpus):
        self._corpus = corpus
        self.request_count = 0

    def handle_request(self, _term, request):
        self.request_count += 1
        parameters = request.query
        if "term" in parameters:
            indexes = self._evaluate(parameters["term"], {"AND", "OR", "NOT", "("})
            if "mindate" in parameters:
                assert parameters["datetype"] == "pdat"
                indexes &= self._find_years(parameters["mindate"], parameters["maxdate"])
            return web.json_response(create_pubmed_json(len(indexes)))
        if "query" in parameters:
            indexes = self._evaluate(parameters["query"], {"AND", "OR", "NOT", "("})
            return web.json_response({"version": "6.9", "hitCount": len(indexes)})
        if "search_query" in parameters:
            indexes = self._evaluate(parameters["search_query"], {"AND", "OR", "ANDNOT", "("})
            return web.Response(text=create_atom(f"<os:totalResults>{len(indexes)}</os:totalResults>"))
        if "srsearch" in parameters:
            indexes = self._evaluate(parameters["srsearch"], {"", "OR", "-"})
            return web.json_response(create_mediawiki_json({"totalhits": len(indexes)}))
        return self._search_openalex(parameters)

    def _search_openalex(self, parameters):
        indexes = self._find_years(0, 9999)
        for name, fields in (("search.exact", ("title", "text")), ("search.title.exact", ("title",))):
            if name in parameters:
                indexes = self._evaluate(parameters[name], {"AND", "OR", "NOT", "("}, fields)
        if "filter" in parameters:
            first, _, last = parameters["filter"].removeprefix("publication_year:").partition("-")
            indexes &= self._find_years(first, last or first)
        groups = []
        if parameters.get("group_by") == "publication_year":
            assert not parameters.keys() & {"select", "per_page"}
            years = [self._corpus.records[index]["year"] for index in indexes]
            groups = [{"key": str(year), "count": years.count(year)} for year in set(years)]
        return web.json_response(
            {"meta": {"count": len(indexes), "db_response_time_ms": 9}, "group_by": groups}
        )

    def _find_years(self, first, last):
        records = enumerate(self._corpus.records)
        return {index for index, record in records if int(first) <= record["year"] <= int(last)}

    def _evaluate(self, text, operators, fields=("title", "text")):
        tokens = list(_TOKEN.finditer(text))
        assert "".join(token[0] for token in tokens) == text

        def parse_operand():
            token = tokens.pop(0)
            if token["operator"]:
                assert token["operator"] == "(" and "(" in operators
                indexes = parse_expression()
                tokens.pop(0)
                return indexes
            if token["phrase"] is not None:
                is_title = {token["prefix"], token["tag"]} & _TITLE_NAMES
                words = " ".join(re.findall(r"\w+", token["phrase"]))
                return self._corpus.find_records(words, ("title",) if is_title else fields)
            first = token["first"] or (token["comparison"] != "<=" and token["year"]) or 0
            return self._find_years(
                first, token["last"] or (token["comparison"] != ">=" and token["year"]) or 9999
            )

        def parse_expression():
            indexes, used = parse_operand(), set()
            while tokens and tokens[0]["operator"] != ")":
                operator = tokens.pop(0)["operator"] if tokens[0]["operator"] else ""
                used.add(operator)
                assert operator in operators and ("OR" not in used or len(used) == 1)
                combine = {"OR": set.union, "AND": set.intersection, "": set.intersection}.get(
                    operator, set.difference
                )
                indexes = combine(indexes, parse_operand())
            return indexes

        return parse_expression()
