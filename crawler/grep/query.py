"""What a job counts: the conditions on a line, and how its keys are derived."""

import logging
import re
from collections import Counter
from collections.abc import Iterable
from urllib.parse import quote, unquote_to_bytes

from crawler.grep.config import Job, to_numbers, to_strings
from crawler.grep.inputs import Input
from crawler.grep.regex.engines import decode_text, encode_text
from crawler.grep.regex.pattern import Pattern
from crawler.grep.splits import read_splits
from crawler.pipeline.errors import UsageError

REQUEST_URL = '^[^"\n]*"[A-Z]+ ([^ \n]+)'
"""The URL in a line of the common or combined log format, whose first quoted field is the request."""
MAX_SHORT_LIST_LENGTH = 3000
"""Above this many literals only Rust's `regex` is fast: it uses Aho-Corasick, with no size limit."""
_ENCODED_LINE_BREAK = re.compile(rb"%(?=0[AaDd])")

log = logging.getLogger("crawler")


class Query:
    """A line that passes `conditions` is the key, unless `extractor`, `fields` or `takes_url` is set."""

    def __init__(self, job: Job) -> None:
        texts = to_strings(job.pattern)
        texts += [text for path in to_strings(job.pattern_file) for text in _read_patterns(path)]
        if not (texts or job.pattern_file):
            raise UsageError("no pattern was given")
        groups = to_numbers(job.group, "--group") or ((0,) if job.only_matching else ())
        self.fields, self.json_paths = to_numbers(job.field, "--field"), to_strings(job.json, ",")
        if bool(groups) + bool(self.fields) + bool(self.json_paths) > 1:
            raise UsageError("only one of -o or --group, --field and --json can define the key")
        if any(groups) and job.fixed:
            raise UsageError("--group needs a pattern with groups, and -F has none")
        if "" in self.json_paths or job.query_param == "":
            raise UsageError("--json and --query-param need names that are not empty")
        if "" in texts and not (groups or job.whole_words):
            texts = [""]
        flags = job.fixed, job.perl, job.ignore_case
        pattern = Pattern(texts, *flags, job.whole_words, groups)
        self.extractor = pattern if groups else None
        self.conditions = [(Pattern([text], *flags), False) for text in to_strings(job.where)]
        """Each pattern, and whether it must not match."""
        self.conditions += [(Pattern([text], *flags), True) for text in to_strings(job.where_not)]
        if job.invert or not (groups or (texts == [""] and not job.whole_words)):
            self.conditions.insert(0, (pattern, job.invert))
        if job.whole_words and not job.invert and pattern.get_tree(True).list_length > MAX_SHORT_LIST_LENGTH:
            self.conditions.insert(0, (Pattern(texts, *flags), False))  # the plain list is a fast prefilter
        names = {job.query_param, quote(encode_text(job.query_param))} if job.query_param else ()
        self.parameter_prefixes = [f"{name}=" for name in names]
        if self.parameter_prefixes and not self.json_paths:
            self.conditions.append((Pattern(self.parameter_prefixes, is_fixed=True), False))
        self.patterns = [pattern] * bool(groups) + [each for each, _ in self.conditions]
        self.takes_url = bool(job.query_param) and not (groups or self.fields or self.json_paths)
        self.crlf, self.url_decode, self.normalize = job.crlf, job.url_decode, job.normalize
        self.has_transform = bool(self.json_paths or job.query_param or job.url_decode or job.normalize)

    def transform_keys(self, rows: Iterable[tuple[bytes, int]]) -> tuple[Counter[bytes], int]:
        """Apply --json, --query-param, --url-decode and --normalize, and count the lines without JSON."""
        not_json_count = 0
        if self.json_paths:
            from crawler.grep.json_values import extract_json_values

            values, not_json_count = extract_json_values(rows, self.json_paths)
            rows = values.items()
        if self.parameter_prefixes:
            prefixes = "|".join(map(re.escape, self.parameter_prefixes))
            search = re.compile(encode_text(rf'(?:^|[?&])(?:{prefixes})((?:[^&# "\\]+|\\.?)+)')).search
            rows = [(match[1], count) for key, count in rows if (match := search(key.partition(b"#")[0]))]
        if self.parameter_prefixes or self.url_decode:
            rows = [(_decode_url(key), count) for key, count in rows]
        if self.normalize:
            rows = [(encode_text(" ".join(decode_text(key).lower().split())), count) for key, count in rows]
        counts: Counter[bytes] = Counter()
        for key, count in rows:
            if key or not self.parameter_prefixes:
                counts[key] = counts.get(key, 0) + count
        return counts, not_json_count


def _read_patterns(path: str) -> list[str]:
    text = decode_text(b"".join(split.read() for split in read_splits([Input(path, None)])))
    patterns = text.removeprefix("\ufeff").replace("\r\n", "\n").split("\n")[:-1]
    if "" in patterns:
        log.warning("line %d of %s is empty, and matches every line", patterns.index("") + 1, path)
    return patterns


def _decode_url(text: bytes) -> bytes:
    """Decode a form value. A line break stays encoded, so that a key cannot forge an output row."""
    text = text.replace(b"+", b" ")
    return unquote_to_bytes(_ENCODED_LINE_BREAK.sub(b"%25", text)) if b"%" in text else text
