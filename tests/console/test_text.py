import pytest

from crawler.pipeline.text import escape_control_characters, truncate_text

FAMILY_EMOJI = "👩\u200d👩\u200d👧"


@pytest.mark.parametrize(
    "text",
    ["東京\u3000タワー", "می\u200cخواهم", "a\u00a0b", FAMILY_EMOJI, "a\u200fb", "soft\u00adhyphen", "\ue000"],
)
def test_text_is_shown_as_written(text):
    assert escape_control_characters(text) == text


@pytest.mark.parametrize(
    "escaped", [r"\x1b", r"\n", r"\t", r"\x9b", r"\u2028", r"\u202e", r"\u2067", r"\udcff"]
)
def test_control_and_override_characters_are_escaped(escaped):
    character = escaped.encode().decode("unicode_escape")
    assert escape_control_characters(f"a\u3000{character}") == f"a\u3000{escaped}"


@pytest.mark.parametrize("cluster", ["a", "e\u0301", FAMILY_EMOJI, "🇯🇵", "👍🏽", "\u1112\u1161\u11ab"])
def test_truncation_never_splits_a_character(cluster):
    for max_characters in range(10, 20):
        actual = truncate_text(cluster * 20, max_characters)
        assert actual == cluster * ((max_characters - 1) // len(cluster)) + "…"
    assert truncate_text(cluster, len(cluster)) == cluster
