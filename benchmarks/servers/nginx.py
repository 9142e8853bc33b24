"""nginx as a search service with minimal CPU cost: it reads the count from the end of the term."""

import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import trustme

from benchmarks.machine import SERVER_CORE
from benchmarks.measure import pin_to_cores
from benchmarks.servers.responses import COUNT, RESPONSES, ResponseTemplate

CONFIGURATION = r"""
daemon off; master_process off; pid nginx.pid; error_log stderr;
events { worker_connections 4096; }
http {
    access_log off; keepalive_requests 100000000; gzip_types *; variables_hash_bucket_size 128;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    map $arg_q $count { "~n(\d+)$" $1; }
    %(items)s
    server {
        listen 127.0.0.1:%(port)d backlog=4096;
        listen 127.0.0.1:%(tls_port)d ssl backlog=4096;
        ssl_certificate server.pem; ssl_certificate_key server.pem;
        %(locations)s
    }
}
"""


@dataclass(frozen=True)
class Nginx:
    port: int
    tls_port: int
    ca_path: Path
    """The certificate to trust, as `SSL_CERT_FILE`."""

    def get_url(self, response: str = "rss", *, size: str = "4k", tls: bool = False) -> str:
        """`response` is a key of `RESPONSES`. `size` is `4k`, `200k` or `gzip` (4 KB before compression)."""
        origin = f"https://127.0.0.1:{self.tls_port}" if tls else f"http://127.0.0.1:{self.port}"
        return f"{origin}/{size}/{response}?q=${{term}}"


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def generate_locations(name: str, response: ResponseTemplate, variable: str) -> Iterator[str]:
    """A string in the configuration has at most 4 KB, so results come from a variable that holds five."""
    for directory, size, extra in [("4k", 4096, ""), ("200k", 200_000, ""), ("gzip", 4096, "gzip on;")]:
        if size < 10_000 or name in ("rss", "elasticsearch"):
            group_count, remainder = divmod(response.get_item_count(size), 5)
            items = f"${{{variable}}}" * group_count + response.item * remainder
            body = response.head.replace(COUNT, "${count}") + items + response.tail
            directives = f"default_type {response.media_type}; {extra} return 200 '{body}';"
            yield f"location = /{directory}/{name} {{ {directives} }}"


def write_configuration(directory: Path) -> Nginx:
    server = Nginx(find_free_port(), find_free_port(), directory / "authority.pem")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(str(server.ca_path))
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        str(directory / "server.pem")
    )
    items: list[str] = []
    locations: list[str] = []
    for number, (name, response) in enumerate(RESPONSES.items()):
        items.append(f"map '' $r{number} {{ default '{response.item * 5}'; }}")
        locations.extend(generate_locations(name, response, f"r{number}"))
    parts = vars(server) | {"items": "\n".join(items), "locations": "\n".join(locations)}
    (directory / "nginx.conf").write_text(CONFIGURATION % parts)
    return server


@contextmanager
def run_nginx(parent_directory: Path) -> Iterator[Nginx]:
    """One process, on the server's core."""
    directory = parent_directory / "nginx"
    directory.mkdir(exist_ok=True)
    server = write_configuration(directory)
    with pin_to_cores(SERVER_CORE):
        process = subprocess.Popen(["nginx", "-p", directory, "-c", "nginx.conf"])
    try:
        while not (directory / "nginx.pid").exists():  # Written once its ports are open.
            if process.poll() is not None:
                raise RuntimeError("nginx did not start")
            time.sleep(0.02)
        yield server
    finally:
        process.terminate()
        process.wait()
