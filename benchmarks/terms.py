"""Terms for the benchmarks. Each ends with `n` and its count, so a server needs no index to answer."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

WORDS = ["solar wind", "protein", "naïve bayes", "AT&T", "river delta sediment", "graph", "C++", "tide"]


def create_term(number: int, *, zero: bool = False) -> str:
    """Return a unique term for `number`, whose count differs from those of adjacent numbers."""
    return f"{WORDS[number % len(WORDS)]} {number}n{0 if zero else number * 7919 % 1_000_003 + 1}"


def generate_distinct_terms(count: int) -> Iterator[str]:
    return map(create_term, range(count))


def get_count(term: str) -> str:
    return term.rpartition("n")[2]


def get_term_number(encoded_term: bytes) -> int:
    """The number that a term was made from, given the term as it stands in a URL."""
    digits = encoded_term.rpartition(b"%20")[2].partition(b"n")[0]
    return int(digits) if digits.isdigit() else 0  # the product's canary term has none


class Terms:
    """A file of terms, and the rows that it should give."""

    def __init__(self, path: Path, terms: Iterable[str]) -> None:
        self.path = path
        self.terms = list(terms)
        path.write_text("".join(f"{term}\n" for term in self.terms), encoding="utf-8")

    def __len__(self) -> int:
        return len(self.terms)

    @cached_property
    def rows(self) -> list[bytes]:
        return [f"{term}|{get_count(term)}".encode() for term in self.terms]

    def take_first(self, count: int) -> "Terms":
        return Terms(self.path.with_stem(f"{self.path.stem}-{count}"), self.terms[:count])
