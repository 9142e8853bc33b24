import pytest

from crawler.diff.api import diff_files
from tests.diff.reference import write_result


@pytest.fixture
def diff_contents(tmp_path):
    """Compare two files, each given as a dictionary of counts or as its text."""

    def write_file(name, content):
        if not isinstance(content, str):
            return write_result(tmp_path / name, content)
        (tmp_path / name).write_text(content, encoding="utf-8", newline="")
        return tmp_path / name

    return lambda old, new, **options: diff_files(
        write_file("old.csv", old), write_file("new.csv", new), **options
    )
