"""Where a pipeline's text comes from: its file, or the run that remembers it."""

import json
import os
from collections.abc import Mapping

from pilotage import text
from pilotage.base.errors import DataError
from pilotage.pipeline.model import Pipeline
from pilotage.pipeline.parse import parse

FACT = "pipeline"


def read(path: str) -> str:
    return text.read(path)


def load(path: str) -> Pipeline:
    # A file such as /dev/stdin has no directory of its own for jobs to run in.
    folder = os.path.dirname(path) if os.path.isfile(path) and not path.startswith("/dev/") else ""
    return parse(os.path.join(os.path.realpath(folder), os.path.basename(path)), read(path))


def as_fact(pipeline: Pipeline) -> str:
    return json.dumps({"path": pipeline.path, "text": pipeline.text})


def remembered_path(facts: Mapping[str, str]) -> str | None:
    return json.loads(facts[FACT])["path"] if FACT in facts else None


def remembered(facts: Mapping[str, str]) -> Pipeline | None:
    return parse(**json.loads(facts[FACT])) if FACT in facts else None


def was_replaced(pipeline: Pipeline, facts: Mapping[str, str]) -> bool:
    """Whether the run has since been given a newer version, or another file."""
    if facts.get(FACT) in (None, as_fact(pipeline)):
        return False
    # After a takeover, every driver says its version again. The file tells which is the newest.
    return remembered_path(facts) != pipeline.path or was_edited(pipeline)


def was_edited(pipeline: Pipeline) -> bool:
    try:
        return os.path.isfile(pipeline.path) and read(pipeline.path) != pipeline.text
    except DataError:
        return False
