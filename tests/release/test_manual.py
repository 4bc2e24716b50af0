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


def assert_printed(expected, done):
    for line in expected.splitlines():
        assert line in done.stdout + done.stderr, done.stdout + done.stderr


def follow(runner, name):
    """Save a page's named files and type its commands. A `text` block is what they must print."""
    done = None
    for language, code in blocks(ROOT / "docs" / name, "sh", "toml", "python", "text"):
        if language == "sh":
            done = runner.run("bash", "-euo", "pipefail", "-c", code, check=True, timeout=300)
        elif language == "text":
            assert_printed(code, done)
        elif file := re.match(r"# (\w+\.\w+)\n", code):
            runner.write(file[1], code)
    assert done


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pipelines", "cohort", "reuse", "unattended", "cli", "jobs"])
def test_a_page_works_as_written(local, name):
    local.write("site.toml", "[allocation]\ncores = 2\n")
    follow(local, f"{name}.md")


@pytest.mark.slow
def test_the_notebooks_cells_work_in_their_order(local):
    local.write("site.toml", "[allocation]\ncores = 2\n")
    page = ROOT / "docs/notebook.md"
    done = local.python("".join(code for _, code in blocks(page, "python")), check=True)
    assert_printed("".join(code for _, code in blocks(page, "text")), done)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tutorial.md", "gpu-search.md"])
def test_a_page_works_as_written_on_a_real_cluster(slurm, name):
    follow(slurm, name)
    assert slurm.squeue() == []
