"""Every provider passes the conformance suite, and a faulty one does not."""

import importlib.util

import pytest

from pilotage import providers
from pilotage.providers import conformance
from pilotage.providers.local import LocalProvider


def passes(runner, site):
    path = runner.write("site.toml", site)
    suite = [runner.interpreter, "-m", "pilotage.providers.conformance"]
    done = runner.run(*suite, path, "--wait=60", timeout=170)
    assert done.returncode == 0, done.stdout + done.stderr + runner.logs()
    assert done.stdout.count("ok  ") == 4
    assert not list(runner.folder.glob("conformance-*"))


def test_local_conforms(local):
    passes(local, 'provider = "local"')


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        'submit = "sbatch"',
        'submit = "salloc"',
        pytest.param(
            'use = "bindings"',
            marks=pytest.mark.skipif(
                not importlib.util.find_spec("pyslurm"), reason="pyslurm is not installed"
            ),
        ),
    ],
    ids=["sbatch", "salloc", "pyslurm"],
)
def test_slurm_conforms(slurm, settings):
    passes(slurm, f'provider = "slurm"\n[slurm]\n{settings}')


@pytest.mark.slow
@pytest.mark.htcondor(nodes=1)
@pytest.mark.parametrize("use", ["commands", "bindings"])
def test_htcondor_conforms(htcondor, use):
    passes(htcondor, f'provider = "htcondor"\n[htcondor]\nuse = "{use}"')


class OnlyListsWhatItIsTold(LocalProvider):
    def poll(self, prefix, known):
        return {h: status for h, status in super().poll(prefix, known).items() if h in known}


class OnlyPretendsToCancel(LocalProvider):
    cancelled = False

    def cancel(self, handles):
        self.cancelled = True

    def poll(self, prefix, known):
        return {} if self.cancelled else super().poll(prefix, known)


class LosesTheLogs(LocalProvider):
    def poll(self, prefix, known):
        for log in self.allocations.glob("*/*.log"):
            log.unlink()
        return super().poll(prefix, known)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("faulty", "complaint"),
    [
        (OnlyListsWhatItIsTold, r"a poll by prefix found \[\]"),
        (OnlyPretendsToCancel, "the worker outlives its allocation"),
        (LosesTheLogs, "stdout and stderr did not reach its folder"),
    ],
)
def test_a_faulty_provider_is_caught(local, monkeypatch, faulty, complaint):
    monkeypatch.setattr(providers, "load", faulty)
    with pytest.raises(AssertionError, match=complaint):
        conformance.check("local", local.folder, wait=8)
