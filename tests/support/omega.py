"""Xapian Omega, indexed by `omindex` and served by a small CGI host."""

import contextlib
import http.server
import os
import shutil
import subprocess
import threading
from datetime import datetime
from pathlib import Path

from tests.support.engine import NotInstalledError

PROGRAM = Path("/usr/lib/cgi-bin/omega/omega")
TEMPLATE_DIRECTORY = Path("/usr/share/xapian-omega/templates")


@contextlib.contextmanager
def serve_omega(records, directory):
    """Yield the URL of the CGI program, with `records` in its default database."""
    if not (PROGRAM.exists() and shutil.which("omindex")):
        raise NotInstalledError("xapian-omega is not installed")
    (directory / "pages").mkdir()
    for index, record in enumerate(records):
        path = directory / f"pages/{index}.html"
        path.write_text(
            f'<meta charset="utf-8"><title>{record["title"]}</title><body>{record["text"]}</body>', "utf-8"
        )
        # omindex stores the modification time in value slot 0.
        os.utime(path, (datetime.fromisoformat(record["date"]).timestamp(),) * 2)
    subprocess.run(["omindex", "--db", directory / "default", "--url", "/", directory / "pages"], check=True)
    config_path = directory / "omega.conf"
    config_path.write_text(
        f"database_dir {directory}\ntemplate_dir {TEMPLATE_DIRECTORY}\nlog_dir {directory}\n"
    )

    class CgiHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            script, _, query = self.path.partition("?")
            environment = {"REQUEST_METHOD": "GET", "SCRIPT_NAME": script, "QUERY_STRING": query}
            environment |= {"OMEGA_CONFIG_FILE": str(config_path), "PATH": os.defpath}
            process = subprocess.run(
                [PROGRAM], env=environment, stdin=subprocess.DEVNULL, capture_output=True
            )
            head, _, body = process.stdout.partition(b"\n\n")
            head = b"\r\n".join([b"HTTP/1.0 200 OK", *head.splitlines(), b"Content-Length: %d" % len(body)])
            self.wfile.write(head + b"\r\n\r\n" + body)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), CgiHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/omega"
        finally:
            server.shutdown()
