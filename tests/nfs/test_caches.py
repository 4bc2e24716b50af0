"""Whatever a host has cached, a job sees what the last writer left, and so does the planner.

Commands run on a. The worker on b alone has two cores, and the one on c alone has a GPU, so each
step chooses its host.
"""

import pytest

from tests.support.nfs import VERSIONS

# Hosts trust what they have cached for an hour, so nothing can pass by waiting for it to expire.
# Otherwise these are the default options, with which it would last up to a minute.
pytestmark = [
    pytest.mark.nfs(options="actimeo=3600"),
    pytest.mark.parametrize("nfs", VERSIONS, indirect=True),
    pytest.mark.timeout(400),
]

PIPELINE = """
[steps.make]
foreach = "in/*.txt"
run = 'echo "first $(< "$item")" > "mid/$stem.draft"; mv "mid/$stem.draft" "mid/$name"'
inputs = ["$item"]
outputs = ["mid/$name"]
cores = 2

[steps.use]
run = 'cat mid/*.txt > out/draft; mv out/draft out/declared'
inputs = ["mid/*.txt"]
outputs = ["out/declared"]
gpus = 1

[steps.split]
run = 'mkdir -p new/parts; for word in first; do echo $word > new/parts/$word; done'
outputs = ["new/parts/*"]
cores = 2

[steps.parts]
after = ["split"]
foreach = "new/parts/*"
run = 'cp "$item" "out/part-$name"'
outputs = ["out/part-$name"]
gpus = 1

[steps.hide]
run = 'mkdir -p hidden/deep; echo first > hidden/draft; mv hidden/draft hidden/deep/first'
cores = 2

[steps.seek]
after = ["hide"]
run = 'cat hidden/deep/first > out/undeclared'
outputs = ["out/undeclared"]
gpus = 1

[steps.find]
after = ["hide"]
foreach = "hidden/deep/*"
run = 'echo "$name" > "out/found-$name"'
outputs = ["out/found-$name"]
gpus = 1
"""
RUN = ("run", "work/p.toml", "--run", "run", "--site", "site.toml")
LOOK = "stat in/* mid/* out/* new new/parts/* hidden/deep/* in/new.txt mid/new.txt || true"


def outputs(nfs):
    lines = nfs.shell("cd work/out; grep . *", host="server").splitlines()
    return sorted(lines)


def test_files_that_are_made_changed_and_removed_on_other_hosts_are_seen_at_once(nfs):
    nfs.write("work/p.toml", PIPELINE)
    nfs.shell(
        r"""printf '[allocation]\nmax = 0\n' > site.toml; cd work; mkdir in mid out
        for name in edited removed; do echo $name > in/$name.txt; done"""
    )
    nfs.pilotage("dispatch", "run", "--site", "site.toml", check=True)
    nfs.popen("pilotage", "worker", "run", "--cores", 2, host="b")
    nfs.popen("pilotage", "worker", "run", "--cores", 1, host="c", env={"CUDA_VISIBLE_DEVICES": 0})

    def edit_and_run(edit):
        for host in "abc":  # Each caches what is there, and what is not.
            nfs.shell(f"cd work; {LOOK}", host=host)
        nfs.shell(f"cd work; {edit}", host="server")
        nfs.pilotage(*RUN, check=True, timeout=150)

    edit_and_run("true")
    assert outputs(nfs) == [
        *("declared:first edited", "declared:first removed"),
        *("found-first:first", "part-first:first", "undeclared:first"),
    ]

    edit_and_run(
        """echo EDITED > in/edited.txt; rm in/removed.txt; echo new > in/new.txt
        sed -i 's/word in first/word in second/; s/echo first >/echo second >/' p.toml"""
    )
    assert outputs(nfs) == [
        *("declared:first EDITED", "declared:first new"),
        *("found-first:first", "part-first:first", "part-second:second", "undeclared:second"),
    ]
