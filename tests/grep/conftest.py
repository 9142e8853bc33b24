import pytest

from crawler.grep.regex.engines import encode_text
from tests.grep.reference import force_method, run_grep


@pytest.fixture(params=["default", "re2", "polars"])
def search(request, tmp_path, monkeypatch):
    """Run the job on a text, with each regex engine in turn."""
    force_method(monkeypatch, request.param)

    async def search_text(patterns, flags, text, **options):
        (tmp_path / "text").write_bytes(encode_text(text))
        return await run_grep(patterns, flags, [tmp_path / "text"], **options)

    return search_text
