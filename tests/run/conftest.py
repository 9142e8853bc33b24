import asyncio

import pytest

from crawler import Search, count_file
from tests.support.command import run_crawler, start_crawler


class Job:
    """One job, from terms.txt to out.txt, that a test may run repeatedly."""

    def __init__(self, directory):
        self.input, self.output = directory / "terms.txt", directory / "out.txt"
        self.journal, self.failed, self.partial = (
            directory / f"out.txt.{suffix}" for suffix in ("journal", "failed.jsonl", "partial")
        )

    def write(self, terms):
        self.input.write_text("".join(f"{term}\n" for term in terms), encoding="utf-8")
        return terms

    def run(self, url, *arguments, **options):
        return run_crawler("run", self.input, self.output, "--url", url, *arguments, **options)

    def start(self, url, *arguments, **options):
        return start_crawler("run", self.input, self.output, "--url", url, *arguments, **options)

    def count(self, url, **options):
        """Run in this process. `options` are keywords of `Search` and of `count_file`."""
        fields = {name: options.pop(name) for name in Search.__dataclass_fields__ if name in options}
        return asyncio.run(count_file(self.input, self.output, Search(url=url, **fields), **options))

    def list_files(self):
        return sorted(path.name for path in self.input.parent.iterdir())

    @property
    def text(self):
        return self.output.read_text(encoding="utf-8")


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)
