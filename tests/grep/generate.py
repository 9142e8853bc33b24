"""Random patterns and texts, over an alphabet so small that they often match.

The cases avoid the differences from GNU grep and ripgrep that docs/grep.md lists.
"""

from dataclasses import dataclass
from random import Random

ASCII = [*"aaabbbcskx", *"ABS", *"01", "_", " ", " ", *".-]\\^", "\t", "\r"]
NON_ASCII = [*"éÉéж", *"ſß", "—", "٣", "日", "😀", "\u0301", "\u212a", "\U0010ffa0"]
INVALID = ["\udc80", "\udca9", "\0"]
INVALID_LETTERS = ["\udce9", "\udcff", "\udce0\udc80\udc80", "\udce6\udc97"]
WORD_SETS = [r"\w", r"\w", "[ab]", "[a-c]", "[0-9]", "[[:digit:]_]", "[[:alpha:]]"]
OTHER_SETS = [
    *(
        ".",
        ".",
        r"\W",
        r"\s",
        r"\S",
        "[^a]",
        "[^ ]",
        "[^a-c0]",
        "[]a]",
        "[a-]",
        "[é—]",
        "[^é]",
        "[^[:alnum:]]",
    ),
    *(f"[[:{name}:]]" for name in ("upper", "lower", "space", "punct", "print", "blank", "cntrl")),
]
POSIX_SETS = ["[[.a.]b]", "[[=a=]]", r"[\b]"]
PERL_SETS = [
    *(
        r"\d",
        r"\D",
        r"\t",
        r"[^\s]",
        r"[\d.]",
        r"[^\]]",
        r"[\w\-]",
        r"[^\W\d]",
        r"\pL",
        r"\p{Lu}",
        r"\P{Cyrillic}",
    ),
    *(r"\x61", r"\x{e9}", r"[\u0430-\u044f]", "[a-z&&[^b]]", r"[\w--a]", "[a-c~~b-k]", "[[:^alpha:]]"),
]
LINE_ASSERTIONS = ["^", "$"]
QUANTIFIERS = ["*", "*", "+", "+", "?", "{2}", "{1,2}", "{0,2}", "{2,}", "{0}"]
FLAG_PROBABILITIES = {"o": 0.5, "i": 0.25, "w": 0.25, "v": 0.1, "F": 0.15}


@dataclass
class PatternGenerator:
    rng: Random
    alphabet: list[str]
    sets: list[str]
    is_perl: bool

    def create_word(self, max_length=3):
        return "".join(self.rng.choices(self.alphabet, k=self.rng.randint(1, max_length)))

    def create_literal(self):
        return "".join("\\" * (character in "\\.^") + character for character in self.create_word())

    def create_alternation(self, assertions, depth=0):
        return "|".join(self.create_branch(assertions, depth) for _ in range(self.rng.choice([1, 1, 2, 3])))

    def create_branch(self, assertions, depth):
        parts, rng = [], self.rng
        for _ in range(rng.randint(1, 3)):
            quantifier = rng.choice(QUANTIFIERS) + "?" * (self.is_perl and rng.random() < 0.3)
            choice, quantifier = rng.random(), quantifier if rng.random() < 0.35 else ""
            if choice < 0.45:
                parts.append(self.create_literal() + quantifier)
            elif choice < 0.7:
                parts.append(rng.choice(self.sets) + quantifier)
            elif choice < 0.85 and assertions:
                parts.append(rng.choice(assertions))
            elif depth < 2:
                prefix = rng.choice(["", "", "?:", "?i:", "?-i:", "?U:"]) if self.is_perl else ""
                body = self.create_alternation([] if quantifier else assertions, depth + 1)
                parts.append(f"({prefix}{body}){quantifier}")
        return "".join(parts)


def create_case(rng, is_perl=False):
    """Return patterns, flags, and the contents of some files."""
    flags = "".join(flag for flag, probability in FLAG_PROBABILITIES.items() if rng.random() < probability)
    if is_perl:
        flags = "P" + (flags.replace("v", "") if "o" in flags else flags)
    alphabet = rng.sample(ASCII, rng.randint(2, 8)) + rng.sample(NON_ASCII, rng.choice([0, 0, 1, 3]))
    generator = PatternGenerator(
        rng, alphabet, WORD_SETS + OTHER_SETS + (PERL_SETS if is_perl else POSIX_SETS), is_perl
    )
    has_only_words = "w" in flags and ("o" in flags or is_perl or rng.random() < 0.3)
    if has_only_words:
        generator = PatternGenerator(rng, ["a", *filter(str.isalnum, alphabet)], WORD_SETS, is_perl)
    word_assertions = [r"\b", r"\B"] if is_perl else [r"\b", r"\B", r"\<", r"\>"]
    assertions = LINE_ASSERTIONS + rng.choice([[], word_assertions, word_assertions])
    if is_perl and "o" in flags:
        assertions = ["$"]  # after a match, ripgrep 13 ignores the text before it
    if "F" in flags:
        patterns = [generator.create_word(4) for _ in range(rng.choice([1, 3, 20]))]
    else:
        patterns = [generator.create_alternation(assertions) for _ in range(rng.choice([1, 1, 1, 2]))]
        if "w" in flags and (is_perl or "o" not in flags):
            patterns = [f"({pattern}){rng.choice(generator.sets)}" for pattern in patterns]
        elif "o" in flags and rng.random() < 0.4:
            patterns = [
                f"{rng.choice(['', *assertions])}{generator.create_literal()}({each})" for each in patterns
            ]

    has_word_assertions = assertions != LINE_ASSERTIONS
    unusual = NON_ASCII + INVALID + ([] if "w" in flags and has_word_assertions else INVALID_LETTERS)
    if is_perl and ("w" in flags or has_word_assertions):
        unusual = NON_ASCII
    generator.alphabet = alphabet + rng.sample(ASCII, 2) + rng.sample(unusual, rng.choice([0, 0, 1, 4]))
    lines = ["", *(generator.create_word(14) for _ in range(rng.choice([4, 60])))]
    texts = [
        "\n".join(rng.choices(lines, k=rng.randint(0, 50))) + ("\n" if is_perl else rng.choice(["", "\n"]))
        for _ in range(rng.randint(1, 3))
    ]
    return patterns, flags, [text.encode("utf-8", "surrogateescape") for text in texts]
