"""What patterns match, which are rejected, and that none is slow to match or to reject."""

import re
import unicodedata

import pytest

from crawler.grep.regex import charsets
from crawler.grep.regex.automaton import analyze_pattern
from crawler.grep.regex.pattern import Pattern
from crawler.pipeline.errors import UsageError
from tests.grep.reference import format_counts, needs_gnu_grep, run_grep, run_reference


@pytest.mark.parametrize(
    ("pattern", "flags", "text", "keys"),
    [
        (r"\d+", "o", "a12 d ٣", ["12"]),
        (r"[\.]+|[\\d]", "o", r"1\.d", ["\\.", "d"]),
        ("b$", "", "x^b\r\nx^b", ["x^b"]),
        (r"\ba", "o", "e\u0301a \udce9a \udc80a", ["a", "a"]),
        ("^.$", "", "\U0010ffff\n\udcff", ["\U0010ffff"]),
        (r"GET ([^\s]+)", "Po", "GET /api/v1/users x", ["GET /api/v1/users"]),
        (r"^[\d.]+", "Po", "10.0.0.1 - 5", ["10.0.0.1"]),
        (r"\[([^\]]+)\]", "Po", "a [b c] d]", ["[b c]"]),
        ("a|ab", "Po", "ab", ["a"]),
        ('".*?"', "Po", '"a" "b"', ['"a"', '"b"']),
        (r"(?i)é(?-i:x)|\p{Greek}+\t", "Po", "Éx ÉX αβ\t", ["Éx", "αβ\t"]),
        (r"(?x) (?P<n> \d + ) \  [a b] # comment", "Po", "٣1 b", ["٣1 b"]),
        ("k", "Pi", "\u212a\nK", ["\u212a", "K"]),
        ("|a", "Po", "a", []),
        (r"[^\W\d]+|[[^\w]]", "Poi", "Ask1 sk", ["Ask", " ", "sk"]),
        ([rf"{n}.\." for n in range(40)] + ["1x.y"], "o", "1x.y 2xx 2é.", ["1x.y", "2é."]),
        ("a|ab|abc", "o", "abcd ab", ["abc", "ab"]),
        ("(a|ab)(c|bcd)?", "o", "abcd abc", ["abcd", "abc"]),
        ("x?(xy)?", "o", "xy", ["xy"]),
        ("^a", "o", "aaa\naa", ["a", "a"]),
        ("a[^x]b|a\\sb", "o", "a\nb", []),
        ("caf", "w", "café\ncaf!", ["caf!"]),
        (r"\<é\w*\>", "oi", "Été, béé é", ["Été", "é"]),
        ("[0-9.]+", "ow", "1 2.5x .7", ["1", "2", ".7"]),
        ("—", "ow", "a— —— —b", ["—", "—"]),
        ("[а-я]+", "o", "да, no", ["да"]),
        ("[A-z]", "i", "_\nb", ["b"]),
        ("k", "i", "\u212a\nK", ["K"]),
        ("a.b", "", "a\udce9b\na\0b\na\rb", ["a\0b", "a\rb"]),
        ("caf\udce9", "", "caf\udce9\ncafé", ["caf\udce9"]),
        ("a{|b)|c{x}|*d", "o", "a{ b) c{x} d", ["a{", "b)", "c{x}", "d"]),
        ("a\nb", "", "a\nb\nc", ["a", "b"]),
        ("", "", "a\n\n", ["a", ""]),
        ("a", "ov", "a\nb", []),
        ("^a{1500}$", "", "\n".join("a" * n for n in (1499, 1500, 1501)), ["a" * 1500]),
        ("(a{40}b){30,40}", "o", ("a" * 40 + "b") * 45, [("a" * 40 + "b") * 40]),
        (r"^\w{500}$", "", "é" * 500 + "\n" + "é" * 499, ["é" * 500]),
        (r"\w{500}", "o", "é" * 600, ["é" * 500]),
    ],
    ids=lambda value: ascii(value)[:20],
)
async def test_matches(search, pattern, flags, text, keys):
    assert await search(pattern, flags, text) == format_counts(keys)


@pytest.mark.parametrize(
    ("patterns", "group", "keys"),
    [
        (r"(q|r)=(\w*)", 2, ["x", "é", "x", "y"]),
        (r"(q|r)=(\w*)", "2,1", ["x q", "é q", "x q", " q", "y r"]),
        (r"\b(r)=(.)", [0, 2], ["r=y y"]),
        (r"(q|r)=(\w*)", 1, ["q", "q", "q", "q", "r"]),
        ("r=.", 0, ["r=y"]),
        (r"\<q=(\w+)\>", 1, ["x", "é", "x"]),
        ("(q=x)|r=", 1, ["q=x", "q=x"]),
        ("(q|q=)x?", 1, ["q="] * 4),
        (["q=(x)", "r=(.)"], 1, ["x", "x", "y"]),
        ([f"{letter}=(.)" for letter in "abcdefghijr"], 1, ["y"]),
    ],
)
async def test_groups(search, patterns, group, keys):
    assert await search(patterns, "", "q=x&q=é\nq=x q=\nr=y", group=group) == format_counts(keys)


async def test_keys_are_decoded_before_they_are_summed(search):
    text = "q=a+b\nq=a%20b\nq=%C3%A9%2B\nq=100%\nq=one%0Atwo\nq=%ff"
    actual = await search("q=(.*)", "", text, group=1, url_decode=True)
    assert actual == format_counts(["a b", "a b", "é+", "100%", "one%0Atwo", "\udcff"])


@pytest.mark.parametrize("pattern", ["(a*)*b", "(a|aa)+b", "(a+)+$", "(.*a){20}b", r"(\w+\s?)+\>b"])
@pytest.mark.parametrize("flags", ["", "o"])
async def test_patterns_that_take_exponential_time_with_backtracking(search, pattern, flags):
    assert await search(pattern, flags, "b\x01" * (pattern != "(a*)*b") + "a" * 1000 + "—") == b""


@pytest.mark.parametrize("flags", ["F", "Fo", "Fw", "Fi", "Fv", "o"])
@needs_gnu_grep
async def test_a_long_list_of_addresses(flags, tmp_path):
    addresses = [f"10.{number % 251}.{number // 251}.1" for number in range(3100)]
    (path := tmp_path / "log").write_text(
        "".join(f"from 10.{n}.{n % 20}.{n % 13} to x\n" for n in range(300))
    )
    patterns = addresses if "F" in flags else ["|".join(map(re.escape, addresses))]
    expected = run_reference(addresses, "F" + flags, [path])
    assert expected and await run_grep(patterns, flags, [path]) == expected


@pytest.mark.parametrize(
    "pattern",
    [
        r"GET ([^\s]+)",
        r"^[\d.]+",
        r"\[([^\]]+)\]",
        r'[^\]"]',
        r"[\w-]",
        r"[^\t]",
        r"\D",
        r"a\tb",
        "a*?",
        "a{2,3}?",
        "(?i)a",
    ],
)
def test_perl_syntax_is_rejected_without_the_option(pattern):
    with pytest.raises(UsageError, match=r"is Perl syntax.*-P"):
        Pattern([pattern])
    Pattern([pattern], is_perl=True)


@pytest.mark.parametrize(
    ("pattern", "is_perl", "cause"),
    [
        (r"(a)\1", False, "back-reference"),
        ("(a", False, "not closed"),
        ("[a", False, "not closed"),
        ("[[:alpha]", False, "not closed"),
        ("a\\", False, "backslash"),
        ("[z-a]", False, "reverse order"),
        ("[a-c-e]", False, "first, last"),
        ("[[:word:]]", False, "no class"),
        ("[:space:]", False, "inside brackets"),
        ("a{2,1}", False, "above its maximum"),
        ("a{}", False, "a repetition is written"),
        ("a{" + "9" * 5000 + "}", False, "above 32767"),
        ("(" * 100_000, False, "nested"),
        ("a" + "*" * 100_000, False, "nested"),
        ("((a{999}){999}){999}", False, "longer than"),
        (r"(a)\1", True, "back-reference"),
        ("a(?=b)", True, "look-around"),
        ("(?<!a)b", True, "look-around"),
        (r"a\Kb", True, "not supported"),
        (r"\p{Nothing}", True, "no Unicode property"),
        (r"\x{d800}", True, "not a Unicode character"),
        (r"a\nb", True, "cannot match"),
        ("*a", True, "no operand"),
        ("a)", True, "for a literal"),
        ("[" * 100_000, True, "nested"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_errors_name_the_cause(pattern, is_perl, cause):
    with pytest.raises(UsageError, match=cause):
        Pattern([pattern], is_perl=is_perl)


async def test_the_deepest_allowed_pattern(search):
    assert await search("(x|y" * 50 + "a" + ")" * 50, "o", "yx") == format_counts(["yx"])


def test_an_unknown_escape_gives_a_warning(caplog):
    Pattern([r"a\qb"])
    assert "plain q" in caplog.text


@pytest.mark.parametrize(
    "pattern",
    [r'https?://[^ "]+', r"[a-z.]+@[a-z.]+\.[a-z]{2,}", "a.*b", r"\b\w+\b", r"[0-9]+|[0-9]+\.[0-9]+", "a|ab"],
)
def test_common_patterns_do_not_need_re2(pattern):
    assert analyze_pattern(Pattern([pattern], groups=(0,)), is_ascii=True).root is not None


@needs_gnu_grep
@pytest.mark.parametrize("name", charsets.POSIX_CLASSES)
async def test_classes_agree_with_glibc(name, tmp_path):
    """For the scripts of Europe, India and East Asia, as of Unicode 3.2."""
    assert charsets.get_class(name, True) == charsets.subtract_ranges(
        charsets.get_class(name, False), charsets.NON_ASCII
    )
    codes = [*range(1, 0x250), *range(0x370, 0xC00), *range(0x1E00, 0x3100), *range(0xFF00, 0xFFF0)]
    characters = [chr(code) for code in codes if unicodedata.ucd_3_2_0.category(chr(code)) != "Cn"]
    (path := tmp_path / "text").write_bytes("\n".join(characters).encode())
    assert await run_grep([f"[[:{name}:]]"], "", [path]) == run_reference([f"[[:{name}:]]"], "", [path])
