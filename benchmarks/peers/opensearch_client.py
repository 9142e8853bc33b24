"""A loop over the official OpenSearch client: one phrase search at a time."""

import sys
from pathlib import Path

from opensearchpy import OpenSearch

terms_path, url = sys.argv[1:]
host, _, index = url.rpartition("/")
client = OpenSearch(host)
for term in Path(terms_path).read_text(encoding="utf-8").splitlines():
    body = {"size": 0, "track_total_hits": True, "query": {"match_phrase": {"text": term}}}
    response = client.search(index=index, body=body, request_cache=False)
    print(f"{term}|{response['hits']['total']['value']}")
