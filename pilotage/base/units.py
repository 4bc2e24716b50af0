"""Durations and sizes as people write them."""

import math
import re
from numbers import Real

_NUMBER = r"(?:[0-9]{1,18}(?:\.[0-9]{0,18})?|\.[0-9]{1,18})"
_SECONDS = {
    name: seconds
    for names, seconds in (
        ("ms", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
        ("w week weeks", 7 * 86400),
    )
    for name in names.split()
}
_LONGEST = 100 * 365 * 86400


def duration(value: object) -> float:
    """Seconds, from "90m", "1h30m", "01:30:00" or "2-00:00:00". Raises ValueError."""
    text = str(value).strip().lower()
    if re.fullmatch(_NUMBER, text):
        if float(text) == 0:
            return 0.0
        raise ValueError(f'{text} has no unit. Write "{text}s", "{text}m" or "{text}h".')
    if pair := re.fullmatch(r"([0-9]{1,9}):([0-5][0-9])", text):
        first, second = int(pair[1]), int(pair[2])
        raise ValueError(
            f'"{text}" is ambiguous. Write "{first}h{second}m" or "{first}m{second}s".'
        )
    clock = re.fullmatch(
        r"(?:([0-9]{1,9})-|(?=.*:.*:))([0-9]{1,9})(?::([0-5]?[0-9])(?::([0-5]?[0-9]))?)?", text
    )
    if clock:
        days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
        total = float(((days * 24 + hours) * 60 + minutes) * 60 + seconds)
    else:
        part = rf"({_NUMBER})\s*([a-z]+)[\s,]*"
        parts = re.findall(part, text) if re.fullmatch(f"(?:{part})+", text) else []
        if not parts or any(unit not in _SECONDS for _, unit in parts):
            raise ValueError(
                f"{_shown(value)} is not a duration. "
                'Write it like "45s", "90m", "1h30m", "01:30:00" or "2-00:00:00".'
            )
        total = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if total > _LONGEST:
        raise ValueError(f"{_shown(value)} is longer than the limit of 100 years.")
    return total


def size(value: object) -> int:
    """Bytes, from "1.5G", "4GB" or "4 GiB". Raises ValueError.

    Every unit is a power of 1024, as it is for both schedulers.
    """
    text = str(value).strip()
    if re.fullmatch(_NUMBER, text):
        if float(text) == 0:
            return 0
        raise ValueError(f'{text} has no unit. Write "{text}MB" or "{text}GB".')
    match = re.fullmatch(rf"({_NUMBER})\s*(?:([kmgtp])(?:i?b|i)?|b)", text.lower())
    if not match:
        raise ValueError(
            f'{_shown(value)} is not a size. Write it like "500MB", "1.5G" or "4 GiB".'
        )
    total = math.ceil(float(match[1]) * (1 << 10 * " kmgtp".index(match[2] or " ")))
    if total >= 1 << 60:
        raise ValueError(f"{_shown(value)} is larger than the limit of 1024 PB.")
    return total


def _shown(value: object) -> str:
    return f'"{value[:60]}"' if isinstance(value, str) else str(value)[:60]


def gpus(value: object) -> float:
    """A whole number of GPUs, or a share of one, which is rounded down to thousandths."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError("it must be a whole number, or a share of one GPU such as 0.25")
    amount = float(value)
    if 0 <= amount < 2**31 and amount.is_integer():
        return int(amount)
    if not 0.001 <= amount < 1:
        raise ValueError("it must be a whole number from 0, or a share of one GPU from 0.001 to 1")
    return int(amount * 1000 + 1e-6) / 1000
