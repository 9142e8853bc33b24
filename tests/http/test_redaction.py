"""Secrets stay out of everything that is shown or stored."""

import html
import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crawler.count.http.redaction import Redactor
from tests.http.clients import create_builder


def encode_some(encode_character, required):
    """An encoder that escapes `required`, and a random choice of the other characters."""
    return lambda text, rng: "".join(
        encode_character(character) if character in required or rng.random() < 0.5 else character
        for character in text
    )


def encode_utf16(character):
    units = character.encode("utf-16-be").hex()
    return "".join(f"\\u{units[index : index + 4]}" for index in range(0, len(units), 4))


ENCODERS = [
    lambda text, _: quote(text),
    lambda text, _: quote_plus(text),
    lambda text, _: html.escape(text),
    lambda text, _: json.dumps(text)[1:-1].replace("/", "\\/"),
    lambda text, _: repr(text)[1:-1],
    encode_some(lambda character: "".join(f"%{byte:02x}" for byte in character.encode()), "%"),
    encode_some(lambda character: f"&#{ord(character)};", "&"),
    encode_some(lambda character: f"&#x{ord(character):X};", "&"),
    encode_some(encode_utf16, "\\"),
]
SECRETS = st.lists(st.sampled_from([*"aZ09/+=&%\"'\\<; é東😀", "%41", "&amp;", "\\n"]), min_size=4).map(
    "".join
)


@settings(derandomize=True, deadline=None, max_examples=250)
@given(SECRETS, st.lists(st.sampled_from(ENCODERS), max_size=3), st.randoms(use_true_random=True))
def test_a_secret_is_masked_under_any_three_encodings(secret, encoders, rng):
    echo = secret = f"k{secret}k"
    for encode in encoders:
        echo = encode(echo, rng)
    text = f"%2F&lt;\\n [{echo}] é%C3%A9 [{echo}]"
    assert Redactor([secret]).redact(text) == "%2F&lt;\\n [***] é%C3%A9 [***]"


def test_overlapping_secrets_are_masked_whole_and_short_ones_are_not():
    assert Redactor(["abcdef", "defghi", "xyz"]).redact("1abcdefghi2 xyz") == "1***2 xyz"


def test_bytes_that_are_not_utf8_are_unchanged():
    assert Redactor(["clé1"]).redact_bytes(b"\xff cl\xc3\xa91 cl%E91 \xfe") == b"\xff *** *** \xfe"


@pytest.mark.parametrize(
    ("template", "echo"),
    [
        ({"url": "http://h/{env:KEY}/s"}, "SEC/RET%2B1%3D"),
        ({"url": "http://h/?api_key=SEC%2FRET"}, "SEC%2fRET"),
        ({"url": "http://h/?api_key=SEC%2FRET"}, "SEC&#x2F;RET"),
        ({"url": "http://h/?author_key=SEC+RET"}, "SEC RET"),
        ({"url": "http://SECRET@h/"}, "SECRET"),
        ({"url": "http://SECRET:x@h/"}, "SECRET"),
        ({"url": "http://SECRET@h/"}, "U0VDUkVUOg=="),
        ({"url": 'http://me:SEC"RET@h/'}, "SEC&quot;RET"),
        ({"url": "http://me:SEC@RET@h/"}, "SEC@RET"),
        ({"url": "http://h/?shards=http://me:SECRET@other/"}, "SECRET"),
        ({"headers": {"Cookie": "a=1; session=SECRET; b=2"}}, "SECRET"),
        ({"headers": {"Authorization": "Bearer SECRET"}}, "SECRET"),
        ({"headers": {"Authorization": "Basic bWU6U0VDUkVU"}}, "SECRET"),
        ({"headers": {"X-Custom": "SECRET"}}, "SECRET"),
        ({"data": '{"api_key": 12345678}'}, "12345678"),
        ({"data": '{"auth": {"password": "SEC\\"RET"}}'}, 'SEC"RET'),
        ({"data": "password=SEC%26RET"}, "SEC&amp;RET"),
        ({"data": "<query><apiKey>SEC&amp;RET</apiKey></query>"}, "SEC&RET"),
        ({"data": "<query token='SECRET'/>"}, "SECRET"),
    ],
    ids=str,
)
def test_a_secret_is_masked_in_an_echo_and_in_the_description(template, echo):
    builder = create_builder(**{"url": "http://h/", **template}, environ={"KEY": "SEC/RET+1="})
    assert builder.redactor.redact(f"rejected [{echo}]") == "rejected [***]"
    description = str([builder.describe(), builder.describe(builder.build("a"))])
    assert "***" in description and not any(part in description for part in ("SEC", "RET", "1234"))


def test_the_description_shows_everything_else():
    builder = create_builder(
        "http://elastic:changeme@h/${index}?key=${term}&token=abcd",
        data='{"q": ${term}, "author_key": "${index}"}',
    )
    description = builder.describe(builder.build(("a&b", "c")))
    assert description[:2] == ("POST", "http://***@h/c?key=a%26b&token=***")
    assert description.body == '{"q": "a&b", "author_key": "c"}'
    assert builder.describe().url == "http://***@h/${index}?key=${term}&token=***"
    assert builder.describe(builder.build("a", b"own abcd")).body == "own ***"
    assert builder.redactor.redact("elasticsearch") == "elasticsearch"
