"""A generated collection of dated documents. Each quotes three notes, chosen by the trends of its year."""

import math
import random

from crawler.demo.corpus import NOTES, PEAK_YEARS
from crawler.demo.index import PhraseIndex

YEARS = range(2000, 2026)
_NOTES_PER_DOCUMENT = 3
_TREND_WIDTH_YEARS = 6


class Archive:
    """Sets of documents are integers, with one bit for each document."""

    def __init__(self) -> None:
        self._index = PhraseIndex(NOTES)
        self._documents_by_note = dict.fromkeys(NOTES, 0)
        self.documents_by_year: dict[int, int] = {}
        peak_years = {
            note: year for phrase, year in PEAK_YEARS.items() for note in self._index.find_texts(phrase)
        }
        rng, document_count = random.Random(0), 0
        for year in YEARS:
            weights = [_compute_weight(year, peak_years.get(note)) for note in NOTES]
            year_size = 1500 + 80 * (year - YEARS[0])
            masks = dict.fromkeys(NOTES, 0)
            for index, note in enumerate(rng.choices(NOTES, weights, k=year_size * _NOTES_PER_DOCUMENT)):
                masks[note] |= 1 << index // _NOTES_PER_DOCUMENT
            for note, mask in masks.items():
                self._documents_by_note[note] |= mask << document_count
            self.documents_by_year[year] = (1 << year_size) - 1 << document_count
            document_count += year_size
        self.all_documents = (1 << document_count) - 1

    def find_documents(self, phrase: str) -> int:
        documents = 0
        for note in self._index.find_texts(phrase):
            documents |= self._documents_by_note[note]
        return documents


def _compute_weight(year: int, peak_year: int | None) -> float:
    if peak_year is None:
        return 1
    return 0.1 + 3 * math.exp(-(((year - peak_year) / _TREND_WIDTH_YEARS) ** 2) / 2)
