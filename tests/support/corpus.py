"""Generated documents and terms, with counts that are computed from the documents alone."""

import collections
import functools
import itertools
import random

SYNTAX_WORDS = [
    *("a:b", "NOT", "AND", "OR", "C++", "AT&T", "a|b", "100%", "TCP/IP", "#tag", "naïve", "東京"),
    *("${term}", "${x:y}", "{env:HOME}", '"quoted"', 'say"', "back\\slash", "end\\", "*", "*:*", "wild*"),
    *("wh?", "-minus", "+plus", "(open", "[a", "b]", "{!lucene}", "near~2", "boost^2", "&&", "||", "!"),
    *("/*", "<b>", "=1", "$q0"),
]
"""Words that have a meaning in a query language, a URL or JSON."""
MAX_PHRASE_LENGTH = 3
LANGUAGES = ("en", "de", 'x" OR y')
_DAYS = ("01-01T00:00:00Z", "06-15T12:00:00Z", "12-31T23:59:59Z")


class Corpus:
    """Words are separated by single spaces, and their frequencies follow Zipf's law."""

    def __init__(self, size, *, special_words=SYNTAX_WORDS, years=range(2000, 2026), seed=1):
        self._rng = rng = random.Random(seed)
        self._special_words = list(special_words)
        syllables = [consonant + vowel for consonant in "bdfgkmptvz" for vowel in "aiou"]
        words = ["".join(parts) for parts in itertools.product(syllables, repeat=3)]
        self._words = rng.sample(words, min(len(words), max(50, size // 2)))
        self.ranked_words = self._words[:20] + self._special_words + self._words[20:]
        """The most frequent first."""
        weights = list(itertools.accumulate(1 / rank for rank in range(1, len(self.ranked_words) + 1)))

        def create_record():
            title, text = (
                " ".join(rng.choices(self.ranked_words, cum_weights=weights, k=length))
                for length in (3, rng.randint(10, 30))
            )
            year = rng.choice(years)
            date = f"{year}-{rng.choice(_DAYS)}"
            return {
                "title": title,
                "text": text,
                "language": rng.choice(LANGUAGES),
                "year": year,
                "date": date,
            }

        self.records = [create_record() for _ in range(size)]

    def create_terms(self, term_count):
        """Return distinct terms: special, common and rare words, phrases that occur, and random pairs."""
        rng = self._rng
        terms = dict.fromkeys(self._special_words + self._words[:20])
        while len(terms) < term_count:
            words = rng.choice(self.records)["text"].split()
            start, kind = rng.randrange(len(words)), rng.random()
            if kind < 0.6:
                terms[rng.choice(self._words)] = None
            elif kind < 0.9:
                terms[" ".join(words[start : start + rng.randint(2, MAX_PHRASE_LENGTH)])] = None
            else:
                terms[" ".join(rng.sample(words, 2))] = None
        return rng.sample(list(terms), len(terms))[:term_count]

    def find_records(self, phrase, fields=("text",)):
        """Return the indexes of the records that have `phrase` in one of `fields`."""
        words = phrase.split()
        candidates = set.intersection(*(self._postings[word] for word in words)) if words else ()
        phrase_text = f" {' '.join(words)} "
        return {
            index
            for index in candidates
            if any(phrase_text in f" {self.records[index][name]} " for name in fields)
        }

    @functools.cached_property
    def _postings(self):
        postings = collections.defaultdict(set)
        for index, record in enumerate(self.records):
            for word in f"{record['title']} {record['text']}".split():
                postings[word].add(index)
        return postings

    def get_expected_rows(self, terms):
        return [f"{term}|{len(self.find_records(term))}" for term in terms]
