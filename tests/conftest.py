import asyncio
import os
import shutil
import threading
from types import SimpleNamespace

import pytest
from aiohttp import web
from hypothesis import HealthCheck, settings

from tests.support.browsers import TAB_CLASSES, start_browser
from tests.support.service import Service

# No property-based test may depend on chance or on the machine's speed.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _clean_environment(monkeypatch):
    """A developer's proxy or CRAWLER_* variables must not affect a test."""
    for name in list(os.environ):
        if name.startswith("CRAWLER_") or name.lower() in ("http_proxy", "all_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def serve():
    """Starts services, and stops them after the test."""
    started = []

    def start(handler=None, **options):
        started.append(Service(handler, **options))
        return started[-1]

    yield start
    for service in started:
        service.close()


@pytest.fixture
def service(serve):
    return serve()


@pytest.fixture
def blocking_service(serve):
    """Terms that start with `bad` fail, and the term `blocked` gets no response until `release()`."""
    released, received_terms = threading.Event(), []

    async def handle_term(term, _):
        received_terms.append(term)
        while term == "blocked" and not released.is_set():
            await asyncio.sleep(0.01)
        return web.Response(status=400, text=term) if term.startswith("bad") else None

    return SimpleNamespace(url=serve(handle_term).url, release=released.set, received_terms=received_terms)


@pytest.fixture(scope="module", params=TAB_CLASSES)
def open_tab(request, tmp_path_factory):
    """Chromium has the light color scheme, and Firefox the dark one."""
    if not shutil.which(request.param):
        pytest.skip(f"needs {request.param}")
    profile_directory = tmp_path_factory.mktemp("profile")
    with start_browser(request.param, profile_directory, is_dark=request.param != "chromium") as open_tab:
        yield open_tab


@pytest.fixture
async def tab(open_tab):
    """A browser tab of a phone's size. The test fails if a term runs as a script."""
    async with open_tab() as tab:
        await tab.set_viewport(360, 740)
        yield tab
        assert await tab.evaluate_script("window.injected") is None
