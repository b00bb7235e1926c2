"""Defines the finding, which is what every check yields."""

from dataclasses import dataclass
from typing import Iterable, Optional

OK, UNKNOWN, WARN, FAIL = "ok", "unknown", "warn", "fail"
MOST_NAMES = 8


@dataclass(frozen=True)
class Finding:
    name: str
    verdict: str
    message: str
    remedy: Optional[str] = None


def has_failed(findings: Iterable[Finding]) -> bool:
    return any(found.verdict == FAIL for found in findings)


def names(items: Iterable[object], most: Optional[int] = None) -> str:
    """Lists the items for a message, each once, and counts those beyond `most`."""
    unique = list(dict.fromkeys(map(str, items)))
    shown = unique[:most]
    more = len(unique) - len(shown)
    return f"{', '.join(shown)} and {more} more" if more else ", ".join(shown)
