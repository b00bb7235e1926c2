"""Sizes and rates as people write them. Inside the check, a rate is in bytes a second."""

import re

UNIT = r"([kmgt]i?)?(bytes?|bits?|b)(?:\s*/\s*(?:s|sec|second)|(ps))?"
RATE = re.compile(rf"(\d+[.,]?\d*(?:e\+?\d{{1,2}})?|\.\d+)\s*(?:{UNIT}|([kmgt]))?", re.IGNORECASE)
EXAMPLES = "20MB/s or 100Gbit/s"


def _is_in_bits(prefix: str, word: str, per_second: str) -> bool:
    if len(word) > 1:
        return word.lower().startswith("bit")
    # Only the case tells Gb from GB, and tc takes gbps for bytes where others mean bits.
    if (word == "b" and not prefix[:1].isupper()) or (prefix + word + per_second).endswith("BPS"):
        raise ValueError(
            f"could be bits or bytes. Write {prefix.capitalize()}bit/s or {prefix.capitalize()}B/s"
        )
    return word == "b"


def parse(text: str) -> float:
    """Raises ValueError, with words that follow the quoted text."""
    parts = RATE.fullmatch(" ".join(text.split()))
    if not parts:
        raise ValueError(f"is not a rate, as {EXAMPLES} is")
    number, prefix, word, per_second, _ = (part or "" for part in parts.groups())
    if not word:
        raise ValueError(f"does not say bits or bytes. Give a unit, as in {EXAMPLES}")
    if re.search(r",\d{3}$", number):
        raise ValueError("has a comma that could mark thousands or decimals. Leave it out")
    base = 1024 if len(prefix) == 2 else 1000
    rate: float = float(number.replace(",", ".")) * base ** " kmgt".index(prefix[:1].lower())
    if not rate:
        raise ValueError("is met by any link. Give a rate above 0")
    return rate / 8 if _is_in_bits(prefix, word, per_second) else rate


def _scaled(value: float, unit: str) -> str:
    for prefix in ("", "k", "M", "G"):
        if value < 999.5:
            return f"{value:.3g} {prefix}{unit}"
        value /= 1000
    return f"{value:.3g} T{unit}"


def rate_text(rate: float) -> str:
    return _scaled(rate, "B/s")


def bit_rate_text(rate: float) -> str:
    """As ports state theirs."""
    return _scaled(rate * 8, "bit/s")


def time_text(seconds: float) -> str:
    return f"{seconds * 1e6:.3g} us" if seconds < 999.5e-6 else f"{seconds * 1e3:.1f} ms"


def size_text(size: int) -> str:
    power = (size.bit_length() - 1) // 10
    return f"{size >> 10 * power} {('B', 'KiB', 'MiB')[power]}"
