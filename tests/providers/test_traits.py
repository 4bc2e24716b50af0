import ast
from pathlib import Path

import pytest

import pilotage
from pilotage.site import Site, Slurm, Traits, traits
from pilotage.site.provider_traits import BUILT_IN

PACKAGE = Path(pilotage.__file__).parent


def name_tests(source):
    """The lines that compare something with a built-in provider's name."""
    return [
        node.lineno
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Compare | ast.MatchValue)
        and any(isinstance(n, ast.Constant) and n.value in BUILT_IN for n in ast.walk(node))
    ]


@pytest.mark.parametrize(
    "source",
    ['site.provider == "slurm"', 'name not in ("local", "x")', 'match name:\n case "htcondor": 0'],
)
def test_the_search_finds_a_test_of_a_name(source):
    assert name_tests(source)


def test_no_code_outside_providers_tests_a_providers_name():
    found = [
        f"{path.relative_to(PACKAGE)}:{line}"
        for path in PACKAGE.rglob("*.py")
        if not path.is_relative_to(PACKAGE / "providers")
        for line in name_tests(path.read_text(encoding="utf-8"))
    ]
    assert found == []


def test_a_plugin_has_the_defaults():
    assert traits(Site(provider="tmux")) == Traits("tmux")


def test_steps_inside_a_job_cannot_be_taken_over_by_a_site_that_submits_jobs():
    inside = Site(provider="slurm", slurm=Slurm(submit="inside"))
    by_salloc = Site(provider="slurm", slurm=Slurm(submit="salloc"))
    assert traits(inside).scheduler != traits(by_salloc).scheduler
    assert traits(by_salloc).scheduler == traits(Site(provider="slurm")).scheduler
