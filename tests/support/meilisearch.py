"""A real Meilisearch server."""

import time

from tests.support.engine import Engine, install_packages

MASTER_KEY = "a-master-key-for-the-tests"


class Meilisearch(Engine):
    def __init__(self):
        super().__init__(install_packages("meilisearch", "meilisearch"))
        self.headers["Authorization"] = f"Bearer {MASTER_KEY}"

    def get_command(self):
        address = f"127.0.0.1:{self.port}"
        return [
            self.prefix / "bin/meilisearch",
            "--no-analytics",
            "--http-addr",
            address,
            "--master-key",
            MASTER_KEY,
        ]

    def is_ready(self):
        return self.send_request("GET", "/health")["status"] == "available"

    def create_index(self, name, records, **settings):
        """Index `records`, which are dicts, and return the index's URL."""
        self._run_task("PATCH", f"/indexes/{name}/settings", settings)
        documents = [{"id": index, **record} for index, record in enumerate(records)]
        if documents:
            self._run_task("POST", f"/indexes/{name}/documents?primaryKey=id", documents)
        return f"{self.base_url}/indexes/{name}"

    def _run_task(self, method, path, body):
        task_path = f"/tasks/{self.send_request(method, path, body)['taskUid']}"
        while (task := self.send_request("GET", task_path))["status"] in ("enqueued", "processing"):
            time.sleep(0.05)
        assert task["status"] == "succeeded", task
