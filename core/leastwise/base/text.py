"""Text for messages: sanitising untrusted strings, suggesting a name, and counting."""

import difflib
from collections.abc import Iterable

_MAX_COMPARED_LENGTH = 200  # difflib takes time quadratic in the length, and no real name is this long.


def sanitize_text(text: object, limit: int = 600) -> str:
    """Return one line of at most `limit` characters, with each control character replaced by a space."""
    line = "".join(character if character.isprintable() else " " for character in str(text)[: limit + 1])
    return line if len(line) <= limit else line[: limit - 1] + "…"


def suggest_name(
    name: str,
    known: Iterable[str],
    fallback: str = "`leastwise list` shows what is installed.",
    *,
    cutoff: float = 0.5,
    template: str = "Did you mean {!r}?",
) -> str:
    """Format `template` with the closest known name, ignoring case; `fallback` if no similarity reaches `cutoff`."""
    by_lowercase = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(name.lower()[:_MAX_COMPARED_LENGTH], by_lowercase, n=1, cutoff=cutoff)
    return template.format(by_lowercase[matches[0]]) if matches else fallback


def format_count(count: int, noun: str) -> str:
    """Return "1 row" or "2 rows"."""
    return f"{count} {noun}{'s' * (count != 1)}"
