"""A real OpenSearch server."""

import json
import shutil

from tests.support.engine import Engine, find_free_port, install_packages

WHITESPACE_TEXT = {"type": "text", "analyzer": "whitespace"}
PROPERTIES = {
    "title": WHITESPACE_TEXT,
    "text": WHITESPACE_TEXT,
    "language": {"type": "keyword"},
    "year": {"type": "integer"},
    "date": {"type": "date"},
}
"""The mapping of `Corpus.records`."""
_BULK_SIZE = 10_000


class OpenSearch(Engine):
    def __init__(self):
        super().__init__(install_packages("opensearch", "opensearch=3"))
        self._home = self.prefix / "libexec/opensearch"
        # The package has no plugins directory, and the server's user cannot create one.
        (self._home / "plugins").mkdir(exist_ok=True)

    def write_configuration(self):
        shutil.copytree(self._home / "config", self.directory / "config")
        options = self.directory / "config/jvm.options"
        text = options.read_text().replace("logs/", f"{self.directory}/")
        options.write_text(text.replace("-javaagent:", f"-javaagent:{self._home}/"))

    def get_command(self):
        settings = {
            "discovery.type": "single-node",
            "network.host": "127.0.0.1",
            "http.port": self.port,
            "transport.port": find_free_port(),
            "path.data": self.directory / "data",
            "path.logs": self.directory / "logs",
            "cluster.routing.allocation.disk.threshold_enabled": "false",
        }
        return [self._home / "bin/opensearch", *(f"-E{name}={value}" for name, value in settings.items())]

    def get_environment(self):
        return {
            "OPENSEARCH_PATH_CONF": str(self.directory / "config"),
            "OPENSEARCH_TMPDIR": str(self.directory),
            "OPENSEARCH_JAVA_OPTS": "-Xms1g -Xmx1g",
        }

    def is_ready(self):
        return self.send_request("GET", "/_cluster/health")["status"] == "green"

    def create_index(self, name, records, *, properties=PROPERTIES, shard_count=1):
        """Index `records`, which are dicts, and return the index's URL."""
        settings = {"number_of_shards": shard_count, "number_of_replicas": 0}
        self.send_request("PUT", f"/{name}", {"settings": settings, "mappings": {"properties": properties}})
        for start in range(0, len(records), _BULK_SIZE):
            lines = (
                f'{{"index":{{}}}}\n{json.dumps(record)}\n' for record in records[start : start + _BULK_SIZE]
            )
            assert not self.send_request("POST", f"/{name}/_bulk", "".join(lines))["errors"]
        self.send_request("POST", f"/{name}/_forcemerge?max_num_segments=1")
        self.send_request("POST", f"/{name}/_refresh")
        return f"{self.base_url}/{name}"

    def count_searches(self):
        """Return the number of searches that the shards have answered since the server started."""
        return self.send_request("GET", "/_stats/search")["_all"]["total"]["search"]["query_total"]
