"""Exceptions for invalid input. Each message is one line for users, with the cause and remedy."""

import re
from collections.abc import Collection
from difflib import SequenceMatcher

_MIN_SIMILARITY = 0.75
_TYPO_SIMILARITY = 0.88  # one wrong character in nine


class InputError(ValueError):
    """An invalid file, setting or model. It aborts the command or lifecycle transition."""


class UnusableError(ValueError):
    """An invalid message. The message is dropped and counted, and processing continues.

    `reason` is a short constant key for the drop counter. `detail` has the values and the remedy.
    """

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(f"{reason}: {detail}" if detail else reason)
        self.reason = reason
        self.detail = detail


def check_name(name: str, valid_names: Collection[str], category: str, remedy: str = "") -> None:
    """Raise `InputError` unless `name` is in `valid_names`. `category` is a noun such as "setting".

    The message suggests a close match, or else gives `remedy`, or else lists `valid_names`.
    """
    if name not in valid_names:
        nested_names = [candidate for candidate in valid_names if candidate.startswith(name + ".")]
        if matches := nested_names or _find_close_names(name, valid_names)[:1]:
            remedy = f"did you mean {', '.join(matches)}?"
        raise InputError(
            f"there is no {category} {name!r}; {remedy or 'use ' + ', '.join(valid_names)}"
        )


def _find_close_names(name: str, valid_names: Collection[str]) -> list[str]:
    """Return the `valid_names` that `name` may be a typo of, the most similar first.

    A shared word is no evidence of a typo (imu_topic, map_topic), so the other words must be
    similar too, or be missing from one of the names.
    """
    words, similarities = re.split(r"[\W_]+", name.lower()), {}
    for candidate in valid_names:
        candidate_words = re.split(r"[\W_]+", candidate.lower())
        typed = "".join(word for word in words if word not in candidate_words)
        expected = "".join(word for word in candidate_words if word not in words)
        similarity = SequenceMatcher(None, name.lower(), candidate.lower()).ratio()
        word_similarity = (
            SequenceMatcher(None, typed, expected).ratio() if typed and expected else similarity
        )
        is_transposed = sorted(typed) == sorted(expected) and similarity > 0.6
        if similarity >= _TYPO_SIMILARITY or word_similarity >= _MIN_SIMILARITY or is_transposed:
            similarities[candidate] = similarity
    return sorted(similarities, key=lambda candidate: -similarities[candidate])


def escape_text(text: str) -> str:
    """Escape non-printable characters, which terminals interpret and XML and HTML forbid."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
