import os
import shutil

import pytest

HOSTILE = "<img src=x onerror=\"document.title='owned'\">"


@pytest.fixture
def finished(local):
    """A run with a failure, and with markup and a formula where names and logs go."""
    local.write("site.toml", "[allocation]\ncores = 2\n")
    local.write(
        "p.toml",
        f"""
        [steps.greet]
        foreach = ['''{HOSTILE} ''', "=1+1", "plain"]
        run = 'echo "</pre><script>$item"'

        [steps.break]
        run = "echo no such sample >&2; exit 3"
        """,
    )
    assert local.pilotage("run", "p.toml", "--site", "site.toml", "--run", "run").returncode == 1
    return local


@pytest.fixture
def browser():
    from selenium import webdriver

    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync"]
    flags += ["disable-background-networking", "disable-component-update", "window-size=1200,1200"]
    flags += ["host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    for flag in flags + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chromium:
        yield chromium
