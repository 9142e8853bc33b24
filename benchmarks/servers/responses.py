"""The responses that the servers give, written for the benchmarks."""

import json
from typing import NamedTuple

COUNT = "@count@"


class ResponseTemplate(NamedTuple):
    media_type: str
    head: str
    """All up to the results, with `COUNT` for the count."""
    item: str
    tail: str
    pattern: str
    """A regex that finds the count."""

    def get_item_count(self, size: int) -> int:
        """How many results bring it to about this many bytes."""
        return round((size - len(self.head) - len(self.tail)) / len(self.item)) if self.item else 0

    def render_body(self, size: int = 4096) -> str:
        return self.head + self.item * self.get_item_count(size) + self.tail


TITLE, LINK = "Sediment transport in tidal rivers", "https://example.org/papers/2041"
SUMMARY = (
    "We follow suspended sediment through three estuaries over two years, and find that spring tides "
    "move more of it upstream than winter floods carry out to sea. A simple model of the channel depth "
    "explains most of the difference between the sites &amp; the seasons."
)
XML = '<?xml version="1.0" encoding="UTF-8"?>\n'
OPENSEARCH = 'xmlns:opensearch="http://a9.com/-/spec/opensearch/1.1/"'
TOTALS = (
    f"<opensearch:totalResults>{COUNT}</opensearch:totalResults>"
    "<opensearch:startIndex>1</opensearch:startIndex><opensearch:itemsPerPage>10</opensearch:itemsPerPage>\n"
)
DOCUMENT = json.dumps({"id": "2041", "title": TITLE, "url": LINK, "year": 2019, "abstract": SUMMARY})


def create_json_template(head: str, tail: str, key: str, item: str = DOCUMENT) -> ResponseTemplate:
    return ResponseTemplate("application/json", head + item, "," + item, tail, rf'"{key}":"?(\d+)')


def create_xml_template(
    head: str, item: str, tail: str, count_prefix: str, media_type: str = "application/xml"
) -> ResponseTemplate:
    return ResponseTemplate(media_type, XML + head, item + "\n", tail, count_prefix + r"(\d+)")


RESPONSES = {
    "rss": create_xml_template(
        f'<rss version="2.0" {OPENSEARCH}><channel><title>Search</title><link>{LINK}</link>'
        f"<description>Search results</description>{TOTALS}",
        f"<item><title>{TITLE}</title><link>{LINK}</link><description>{SUMMARY}</description></item>",
        "</channel></rss>",
        "totalResults>",
        "application/rss+xml",
    ),
    "atom": create_xml_template(
        f'<feed xmlns="http://www.w3.org/2005/Atom" {OPENSEARCH}><title>Search</title>'
        f"<id>{LINK}</id>{TOTALS}",
        f'<entry><id>{LINK}</id><title>{TITLE}</title><link href="{LINK}"/>'
        f"<summary>{SUMMARY}</summary></entry>",
        "</feed>",
        "totalResults>",
        "application/atom+xml",
    ),
    "rdf": create_xml_template(
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns="http://purl.org/rss/1.0/" '
        f'{OPENSEARCH}><channel rdf:about="{LINK}"><title>Search</title>{TOTALS}</channel>',
        f'<item rdf:about="{LINK}"><title>{TITLE}</title><description>{SUMMARY}</description></item>',
        "</rdf:RDF>",
        "totalResults>",
    ),
    "solr-xml": create_xml_template(
        '<response><lst name="responseHeader"><int name="status">0</int><int name="QTime">1</int></lst>'
        f'<result name="response" numFound="{COUNT}" start="0" numFoundExact="true">',
        f'<doc><str name="title">{TITLE}</str><str name="abstract">{SUMMARY}</str></doc>',
        "</result></response>",
        'numFound="',
    ),
    "pubmed-xml": create_xml_template(
        '<!DOCTYPE eSearchResult SYSTEM "esearch.dtd">\n'
        f"<eSearchResult><Count>{COUNT}</Count><RetMax>200</RetMax><RetStart>0</RetStart><IdList>",
        "<Id>31452104</Id>",
        "</IdList><TranslationSet/><QueryTranslation>tide[All Fields]</QueryTranslation></eSearchResult>",
        "<Count>",
    ),
    "europepmc-xml": create_xml_template(
        f"<responseWrapper><version>6.9</version><hitCount>{COUNT}</hitCount>"
        "<request><queryString>tide</queryString></request><resultList>",
        f"<result><id>2041</id><title>{TITLE}</title><abstractText>{SUMMARY}</abstractText></result>",
        "</resultList></responseWrapper>",
        "<hitCount>",
    ),
    "sru": create_xml_template(
        '<searchRetrieveResponse xmlns="http://www.loc.gov/zing/srw/"><version>1.2</version>'
        f"<numberOfRecords>{COUNT}</numberOfRecords><records>",
        f"<record><recordPacking>string</recordPacking><recordData>{SUMMARY}</recordData></record>",
        "</records></searchRetrieveResponse>",
        "<numberOfRecords>",
    ),
    "elasticsearch": create_json_template(
        '{"took":1,"timed_out":false,"_shards":{"total":1,"successful":1,"skipped":0,"failed":0},'
        '"hits":{"total":{"value":@count@,"relation":"eq"},"max_score":1.5,"hits":[',
        "]}}",
        "value",
        f'{{"_index":"papers","_id":"2041","_score":1.5,"_source":{DOCUMENT}}}',
    ),
    "solr": create_json_template(
        '{"responseHeader":{"status":0,"QTime":1},'
        '"response":{"numFound":@count@,"start":0,"numFoundExact":true,"docs":[',
        "]}}",
        "numFound",
    ),
    "opensearch-json": create_json_template(
        '{"feed":{"title":"Search","opensearch:totalResults":@count@,"opensearch:startIndex":1,"entry":[',
        "]}}",
        "opensearch:totalResults",
    ),
    "pubmed": create_json_template(
        '{"header":{"type":"esearch","version":"0.3"},'
        '"esearchresult":{"count":"@count@","retmax":"200","retstart":"0","idlist":[',
        '],"translationset":[],"querytranslation":"tide[All Fields]"}}',
        "count",
        '"31452104"',
    ),
    "europepmc": create_json_template(
        '{"version":"6.9","hitCount":@count@,"request":{"queryString":"tide"},"resultList":{"result":[',
        "]}}",
        "hitCount",
    ),
    "crossref": create_json_template(
        '{"status":"ok","message-type":"work-list","message-version":"1.0.0",'
        '"message":{"facets":{},"total-results":@count@,"items":[',
        '],"items-per-page":10}}',
        "total-results",
    ),
    "openalex": create_json_template(
        '{"meta":{"count":@count@,"db_response_time_ms":9,"page":1,"per_page":10},"results":[',
        '],"group_by":[]}',
        "count",
    ),
    "mediawiki": create_json_template(
        '{"batchcomplete":"","query":{"searchinfo":{"totalhits":@count@},"search":[', "]}}", "totalhits"
    ),
    "github": create_json_template(
        '{"total_count":@count@,"incomplete_results":false,"items":[', "]}", "total_count"
    ),
}
