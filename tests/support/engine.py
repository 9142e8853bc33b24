"""Install a search server from conda-forge, and run it on loopback as an unprivileged user."""

import contextlib
import fcntl
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

NOBODY_ID = 65534
TIMEOUT_SECONDS = 300
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class NotInstalledError(Exception):
    """The server is not installed, and cannot be."""


def install_packages(name, *packages):
    """Return the packages' prefix. It is in the temporary directory, which any user can read."""
    cache_directory = Path(tempfile.gettempdir(), f"crawler-engines-{os.getuid()}")
    cache_directory.mkdir(mode=0o755, exist_ok=True)
    if cache_directory.lstat().st_uid != os.getuid():
        raise NotInstalledError(f"{cache_directory} belongs to another user")
    prefix = cache_directory / name
    with (cache_directory / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "installed").exists():
            if not shutil.which("micromamba"):
                raise NotInstalledError(f"micromamba is needed to install {name}")
            shutil.rmtree(prefix, ignore_errors=True)
            subprocess.run(
                ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", *packages], check=True
            )
            (prefix / "installed").touch()
    return prefix


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Engine:
    """A context manager. A subclass implements `get_command` and `is_ready`."""

    def __init__(self, prefix):
        self.prefix = prefix
        self.port = find_free_port()
        self.base_url = f"http://127.0.0.1:{self.port}"
        self.headers = {"Content-Type": "application/json"}
        self._process = None

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="crawler-engine-")))
            self.write_configuration()
            if os.getuid() == 0:
                for path in [self.directory, *self.directory.rglob("*")]:
                    os.chown(path, NOBODY_ID, NOBODY_ID, follow_symlinks=False)
            stack.callback(self.stop)
            self.start()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    @property
    def pid(self):
        return self._process.pid

    def write_configuration(self):
        pass

    def get_environment(self):
        return {}

    def start(self):
        log_path = self.directory / "output.log"
        java = {"JAVA_HOME": str(self.prefix / "lib/jvm"), "PATH": f"{self.prefix}/bin:{os.defpath}"}
        user = {"user": NOBODY_ID, "group": NOBODY_ID, "extra_groups": []} if os.getuid() == 0 else {}
        with log_path.open("a") as log:
            self._process = subprocess.Popen(
                self.get_command(),
                cwd=self.directory,
                env={"HOME": str(self.directory), "LANG": "C.UTF-8", **java, **self.get_environment()},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **user,
            )
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                if self.is_ready():
                    return
            time.sleep(0.2)
        raise RuntimeError(f"the server did not start:\n{log_path.read_text()[-3000:]}")

    def stop(self):
        if self._process and self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def send_request(self, method, path, body=None):
        """Send JSON, or a string as it is, and return the JSON of the response."""
        data = None if body is None else (body if isinstance(body, str) else json.dumps(body)).encode()
        request = urllib.request.Request(self.base_url + path, data, self.headers, method=method)
        with _OPENER.open(request, timeout=TIMEOUT_SECONDS) as response:
            return json.load(response)
