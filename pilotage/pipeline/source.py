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


def load(path: str, values: Mapping[str, str] | None = None) -> Pipeline:
    # A file such as /dev/stdin has no directory of its own for jobs to run in.
    folder = os.path.dirname(path) if os.path.isfile(path) and not path.startswith("/dev/") else ""
    return parse(os.path.join(os.path.realpath(folder), os.path.basename(path)), read(path), values)


def as_fact(pipeline: Pipeline, values: Mapping[str, str]) -> str:
    return json.dumps({"path": pipeline.path, "text": pipeline.text, "values": values})


def remembered_path(facts: Mapping[str, str]) -> str | None:
    return json.loads(facts[FACT])["path"] if FACT in facts else None


def remembered_values(facts: Mapping[str, str]) -> dict[str, str]:
    values: dict[str, str] = json.loads(facts.get(FACT, "{}")).get("values", {})
    return values


def remembered(facts: Mapping[str, str]) -> Pipeline | None:
    return parse(**json.loads(facts[FACT])) if FACT in facts else None


def is_remembered(pipeline: Pipeline, facts: Mapping[str, str]) -> bool:
    fact = json.loads(facts.get(FACT, "{}"))
    return (fact.get("path"), fact.get("text")) == (pipeline.path, pipeline.text)


def was_edited(pipeline: Pipeline) -> bool:
    try:
        return os.path.isfile(pipeline.path) and read(pipeline.path) != pipeline.text
    except DataError:
        return False
