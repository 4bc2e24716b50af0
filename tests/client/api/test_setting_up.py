"""Sites as dicts, and whole packages."""

import pytest

import pilotage


def test_a_dict_is_a_site_with_a_files_checks(local):
    with pilotage.Executor({"extends": "local", "allocation": {"cores": 3}}) as pool:
        assert pool.options(cores=3).submit(lambda: pilotage.context().cores).result() == 3
    with pytest.raises(pilotage.SiteError, match=r'<dict>: allocation\.core: .*"cores"'):
        pilotage.Executor({"allocation": {"core": 3}})


@pytest.mark.parametrize("shared", [True, False])
def test_a_package_travels_with_its_data_files(local, shared):
    local.write("far/study/__init__.py", "")
    local.write("far/study/tables/genes.txt", "one")
    local.write("far/study/unimported.py", "N = 7")
    reader = """
        import importlib.resources, pathlib, pkgutil, study
        def read():
            return [
                (pathlib.Path(__file__).parent / "tables/genes.txt").read_text(),
                importlib.resources.files("study").joinpath("tables/genes.txt").read_text(),
                [module.name for module in pkgutil.iter_modules(study.__path__)],
            ]
    """
    local.write("far/study/reader.py", reader)
    source = f"""
        import os, shutil, sys, pilotage
        sys.path.append("far")
        import study.reader
        site = dict(allocation=dict(cores=1), worker=dict(shared_filesystem={shared}))
        with pilotage.Executor(site, run="run", modules=[study]) as pool:
            os.rename("far", "gone")
            print(*pool.submit(study.reader.read).result())
        os.rename("gone", "far")
    """
    assert local.python(source, check=True).stdout == "one one ['reader', 'unimported']\n"
    assert "reused 1" in local.python(source, check=True).stderr
    local.write("far/study/tables/genes.txt", "two")
    assert local.python(source, check=True).stdout.startswith("two two")


def test_modules_must_be_modules(local):
    with pytest.raises(TypeError, match="import the packages"):
        pilotage.Executor(modules=["json"])
