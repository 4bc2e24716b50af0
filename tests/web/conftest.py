import os
import shutil

import pytest

from tests.support.waiting import wait_until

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


@pytest.fixture(scope="module")
def chromium():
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
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as started:
        yield started


class Page:
    """A browser's tab, as a user sees it."""

    def __init__(self, browser):
        self.browser = browser

    def live(self, runner):
        """Serve the runner's run, open its page, and return the server."""
        server = runner.popen("pilotage", "web", "run")
        server.stdout.readline()
        self.browser.get(server.stdout.readline().strip())
        self.wait_for("#overview", "done")
        return server

    def report(self, runner):
        runner.pilotage("report", "run", check=True)
        self.browser.get((runner.folder / "run/report.html").as_uri())

    def resize(self, width):
        metrics = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def ask(self, selector, expression):
        """The value of a JavaScript expression about `it`, the first element that matches."""
        script = f"const it = document.querySelector(arguments[0]); return it && ({expression})"
        return self.browser.execute_script(script, selector)

    def text(self, selector="body"):
        return " ".join((self.ask(selector, "it.innerText") or "").split())

    def wait_for(self, selector, text):
        wait_until(lambda: text in self.text(selector), explain=self.text)

    def click(self, selector):
        self.browser.find_element("css selector", selector).click()

    def in_view(self, selector):
        """Whether its middle is on the screen, with nothing over it."""
        box = "it.getBoundingClientRect()"
        middle = f"{box}.left + {box}.width / 2, {box}.top + {box}.height / 2"
        return self.ask(selector, f"it.contains(document.elementFromPoint({middle}))")


@pytest.fixture
def page(chromium):
    opened = Page(chromium)
    opened.resize(1200)
    chromium.get_log("browser")
    yield opened
    chromium.get("about:blank")
