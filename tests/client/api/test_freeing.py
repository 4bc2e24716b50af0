"""Large results go once nobody can ask for them, and come back if somebody does."""

import os

import pytest

import pilotage

TREE = """
    import os, sys, pilotage
    def note(text):
        with open("ran", "a") as file:
            print(text, file=file)
    def leaf(n):
        note("leaf")
        return bytes([n]) * 100_000
    def add(left, right):
        note("add")
        assert not os.path.exists("broken")
        return bytes([left[0] + right[0]]) * 100_000
    def tree(pool, low, high):
        if high - low == 1:
            return pool.submit(leaf, low)
        middle = (low + high) // 2
        return pool.submit(add, tree(pool, low, middle), tree(pool, middle, high))
    with pilotage.Executor(run="run", max_workers=1) as pool:
        partial = pool.options(keep=False)
        left, right = tree(partial, 0, 4), tree(partial, 4, 8)
        print(pool.submit(add, left, right).result()[0])
        if sys.argv[1:]:
            print(left.result()[0])
"""


def large(folder):
    return [entry for entry in os.scandir(folder) if entry.stat().st_size >= 100_000]


@pytest.fixture
def ran(local):
    """How many leaves and sums have run since it was last called."""

    def ran():
        (path := local.folder / "ran").touch()
        words = path.read_text().split()
        path.unlink()
        return words.count("leaf"), words.count("add")

    return ran


def test_a_reduction_keeps_its_answer_and_makes_the_rest_again_only_when_needed(local, ran):
    blobs = local.folder / "run/blobs"
    assert local.python(TREE, check=True).stdout == "28\n"
    assert (ran(), len(large(blobs))) == ((8, 7), 1)
    assert local.python(TREE, check=True).stdout == "28\n"
    assert ran() == (0, 0)
    asked = local.python(TREE, "ask", check=True)
    assert (asked.stdout, "another one" in asked.stderr) == ("28\n6\n", False)
    assert ran() == (4, 3)
    assert local.python(TREE, check=True).stdout == "28\n"
    assert ran() == (0, 0)
    assert local.python(TREE.replace("right[0]]", "right[0] + 1]"), check=True).stdout == "35\n"
    assert ran() == (8, 7)


RANDOM_TREE = TREE.replace("+ right[0]]) * 100_000", "+ right[0]]) + os.urandom(100_000)")


def test_readers_of_a_result_that_came_back_different_are_repeated(local, ran):
    assert "another one" not in local.python(RANDOM_TREE, check=True).stderr
    asked = local.python(RANDOM_TREE, "ask")
    assert (asked.returncode, "than job 15 had taken" in asked.stderr) == (65, True)
    ran()
    assert local.python(RANDOM_TREE, "ask", check=True).stdout == "28\n6\n"
    assert ran() == (4, 4)  # The root, and its other half, which was freed.
    local.python(RANDOM_TREE, "ask", check=True)
    assert ran() == (0, 0)


def test_two_readers_never_end_with_different_versions_of_a_freed_result(local):
    source = """
        import os, pilotage
        with pilotage.Executor(run="run") as pool:
            drawn = pool.options(keep=False).submit(os.urandom, 100_000)
            first = pool.submit(lambda data: data[:8], drawn).result()
            print(first == pool.submit(lambda data: data[:8], drawn).result()[:8])
    """
    edited = source.replace(
        "first == pool.submit(lambda data: data[:8]", "first == pool.submit(lambda data: data[:9]"
    )
    assert local.python(source, check=True).stdout == "True\n"
    assert local.python(edited).returncode == 65
    assert local.python(edited, check=True).stdout == "True\n"


def test_a_result_stays_for_a_reader_that_failed(local, ran):
    local.write("broken", "")
    assert local.python(TREE).returncode == 1
    assert ran()[0] <= 8 == len(large(local.folder / "run/blobs"))
    (local.folder / "broken").unlink()
    assert local.python(TREE, check=True).stdout == "28\n"
    assert ran() == (0, 7)


def test_a_temporary_run_frees_what_was_used_and_not_an_equal_result(local):
    with pilotage.Executor(max_workers=1) as pool:
        held = pool.submit(bytes, 100_000)
        for result in pool.imap(bytes, [100_000] * 60, buffersize=5):
            assert result == bytes(100_000)
        assert len(large(os.path.join(pool.run, "blobs"))) <= 3
        assert pool.submit(len, held).result() == 100_000


def test_shutdown_loads_no_result(local):
    source = """
        import os, numpy, pilotage
        class Large:
            def __reduce__(self):
                return print, ("loaded", " " * 100_000)
        with pilotage.Executor(max_workers=1) as pool:
            futures = [pool.submit(Large), pool.submit(numpy.ones, 10**6)]
            futures.append(pool.shell("head -c 3000000 /dev/zero"))
        print(os.listdir(), futures[1].result().sum(), len(futures[2].result().stdout))
        futures[0].result()
    """
    lines = local.python(source, check=True).stdout.splitlines()
    assert [line.strip() for line in lines] == ["['script.py'] 1000000.0 3000000", "loaded"]
