"""The manual's examples run, and its links lead somewhere."""

import re
import tomllib
from pathlib import Path

import pytest

from pilotage import site
from pilotage.pipeline.parse import parse

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [(language, code) for language, code in found if language in languages]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [p.name for p in PAGES[1:] if f"(docs/{p.name})" not in PAGES[0].read_text()] == []


def test_site_files_load_and_pipelines_parse(local):
    examples = [code for page in PAGES for _, code in blocks(page, "toml")]
    sites = [code for code in examples if tomllib.loads(code).keys() & {"extends", "allocation"}]
    pipelines = [code for code in examples if "steps" in tomllib.loads(code)]
    assert len(sites) > 1
    assert len(pipelines) > 1
    for code in sites:
        assert site.load(local.write("site.toml", code)).name == "site"
    for code in pipelines:
        assert list(parse("pipeline.toml", code).steps)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["../README.md", "python.md", "moving.md", "integrations.md"])
def test_python_examples_run(local, name):
    local.write("site.toml", "[allocation]\ncores = 2\n")
    ours = [code for _, code in blocks(ROOT / "docs" / name, "python") if "pilotage" in code]
    assert ours
    for code in ours:
        local.python(f"import pilotage\n{code}", check=True)


@pytest.mark.slow
def test_the_tutorial_works_as_written_on_a_real_cluster(slurm):
    for language, code in blocks(ROOT / "docs/tutorial.md", "sh", "toml", "python"):
        if language == "sh":
            slurm.run("bash", "-euo", "pipefail", "-c", code, check=True)
        else:
            slurm.write(code.splitlines()[0].removeprefix("# "), code)
    assert (slurm.folder / "total.txt").read_text() == "7972\n"
    assert slurm.squeue() == []
