import pytest

SCRIPT = """
import os, pilotage
from beside import double

with pilotage.Executor("site.toml", run="run") as pool:
    large = pool.submit(double, b"x" * 200_000)
    print(pool.submit(len, large).result(), pool.submit(os.getcwd).result() == os.getcwd())
    pool.options(inputs=["beside.py"], outputs=["copy"]).shell("cp beside.py copy").result()
    print(open("copy").read() == open("beside.py").read())
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "same_directory"),
    [
        ("", True),
        ('[network]\ntransport = "files"', True),
        ("[worker]\nshared_filesystem = false", False),
    ],
)
def test_modules_large_values_and_files_reach_jobs_by_every_route(local, settings, same_directory):
    local.write("site.toml", f'provider = "local"\n{settings}')
    local.write("beside.py", "import pilotage\ndef double(data): return data * 2\n")
    done = local.python(SCRIPT)
    assert done.stdout == f"400000 {same_directory}\nTrue\n", done.stderr + local.logs()
