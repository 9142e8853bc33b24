"""A search service with a bundled corpus, for trying the tool without a network."""

from crawler.demo.job import configure_job
from crawler.demo.server import run_service

__all__ = ["configure_job", "run_service"]
