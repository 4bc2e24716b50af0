"""Writes the sample run of the current ledger format: `python -m tests.release.record_run`.

Do it once, when the format is new. The run has a job in every state that outlasts a dispatcher.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from pilotage.ledger.database import MIGRATIONS
from tests.release.test_installing import ROOT, uv

SCRIPT = """
import operator, os, sys, time, pilotage

site, run = (os.path.abspath(name) for name in ("site.toml", "run"))
os.chdir("/")
pool = pilotage.Executor(site, run=run)
named = lambda key, **options: pool.options(key=key, **options)
broken = named("broken").submit(divmod, 1, 0)
ended = [
    named("small").submit(pow, 2, 10),
    named("large").submit(operator.mul, "x", 200_000),
    named("printed").shell("for _ in {1..50}; do echo hello; done"),
    named("skipped").submit(abs, broken),
]
for future in ended:
    future.exception()
first = named("first").shell('[ "$PILOTAGE_ATTEMPT" != 1 ] || sleep 100')
named("later", after=[first]).shell("echo later")
while not first.running():
    time.sleep(0.1)
raise KeyboardInterrupt
"""


def main():
    with tempfile.TemporaryDirectory(prefix="sample-") as folder:
        Path(folder, "site.toml").write_text('[network]\naddresses = ["127.0.0.1"]\n')
        # An installation of its own, since the run records its paths.
        uv("venv", "--python", sys.executable, Path(folder, "venv"))
        uv("pip", "install", "--python", Path(folder, "venv"), ROOT)
        python = Path(folder, "venv/bin/python")
        subprocess.run([python, "-c", SCRIPT], cwd=folder, env={"PATH": os.defpath}, check=False)
        with tarfile.open(
            Path(__file__).parent / f"runs/format-{len(MIGRATIONS) + 1}.tar.gz", "w:gz"
        ) as out:
            out.add(Path(folder, "run"), "run", filter=_without_keys)


def _without_keys(member):
    """No private key belongs in a repository. Allocations' folders hold copies.

    The worker's zip is left out too, since each release makes its own.
    """
    is_spared = member.name.startswith(("run/allocations/", "run/worker/"))
    return None if is_spared or member.name.endswith(".pem") else member


if __name__ == "__main__":
    main()
