"""Finds the word that someone meant."""

import difflib
from collections.abc import Iterable

# Other tools' words for our keys. By spelling alone, "cpus" would be taken for "gpus".
_OTHER_WORDS = {
    **dict.fromkeys(("cpu", "cpus", "ncpus", "threads", "cpus_per_task"), ("cores",)),
    **dict.fromkeys(("time", "walltime", "timeout", "runtime"), ("walltime", "time")),
    **dict.fromkeys(("command", "cmd", "shell", "script"), ("run",)),
    **dict.fromkeys(("needs", "depends", "depends_on", "requires"), ("after",)),
    **dict.fromkeys(("group", "groupby", "group_by"), ("by",)),
    **dict.fromkeys(("filter", "when", "if"), ("where",)),
    **dict.fromkeys(("matrix", "product", "expand", "grid"), ("cross",)),
    **dict.fromkeys(("config", "params", "env"), ("vars",)),
    "queue": ("partition",),
    **dict.fromkeys(("ram", "mem"), ("memory",)),
}


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` is most likely a misspelling of, if any is close."""
    word, choices = word[:100].lower(), list(choices)
    meant = [each for each in _OTHER_WORDS.get(word, ()) if each in choices]
    close = meant or difflib.get_close_matches(word, choices, n=1)
    return close[0] if close else None


def suggestion(word: str, choices: list[str]) -> str:
    """A sentence that offers the closest choice, or else lists the choices."""
    by_folded = {choice.lower(): choice for choice in choices}
    if close := nearest(word, by_folded):
        return f'Did you mean "{by_folded[close]}"?'
    return f"Choose from: {', '.join(choices[:20])}{', …' if len(choices) > 20 else ''}."
