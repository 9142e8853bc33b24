"""A real Solr server."""

import shutil

from tests.support.engine import Engine, install_packages

FIELDS = {
    "title": "title_ws",
    "text": "text_ws",
    "language": "language_s",
    "year": "year_i",
    "date": "date_dt",
}
"""The default schema's dynamic fields for `Corpus.records`. A `_ws` field is split at whitespace only."""


class Solr(Engine):
    def __init__(self, core_names=("corpus",)):
        super().__init__(install_packages("solr", "apache-solr=10", "openjdk>=21"))
        self._config_set = next(self.prefix.glob("**/server/solr/configsets/_default"))
        self._core_names = core_names

    def write_configuration(self):
        for name in self._core_names:
            shutil.copytree(self._config_set, self.directory / "home" / name)
            (self.directory / "home" / name / "core.properties").touch()

    def get_command(self):
        return [
            self._config_set.parents[3] / "bin/solr",
            "start",
            "-f",
            "--user-managed",
            "-p",
            str(self.port),
        ]

    def get_environment(self):
        return {
            "SOLR_HOME": str(self.directory / "home"),
            "SOLR_LOGS_DIR": str(self.directory / "logs"),
            "SOLR_PID_DIR": str(self.directory),
            "SOLR_HOST_BIND": "127.0.0.1",
        }

    def is_ready(self):
        pings = (self.send_request("GET", f"/solr/{name}/admin/ping") for name in self._core_names)
        return all(ping["status"] == "OK" for ping in pings)

    def create_index(self, name, records):
        """Add `records` to the core `name`, renaming the keys in `FIELDS`, and return the core's URL."""
        documents = [{FIELDS.get(key, key): value for key, value in record.items()} for record in records]
        self.send_request("POST", f"/solr/{name}/update?commit=true", documents)
        return f"{self.base_url}/solr/{name}"
