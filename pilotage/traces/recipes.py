"""Says which part of a job's recipe has changed."""

import json


def _parts(stamp: str) -> dict[str, str]:
    """A pipeline's stamp is words of the form `part:digest`. A call's is a JSON object."""
    if stamp.startswith("{"):
        return dict(json.loads(stamp))
    words = (word.partition(":") for word in stamp.split() if ":" in word)
    return {part if part[0] == "$" else f"its {part}": digest for part, _, digest in words}


def recipe_change(old: str, new: str) -> str:
    before, now = _parts(old), _parts(new)
    differing = [part for part in {**now, **before} if before.get(part) != now.get(part)]
    is_comparable = differing and (before or not old)
    return f"{differing[0] if is_comparable else 'its recipe'} changed"
