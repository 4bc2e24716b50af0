import os
import signal
import time

import pytest
from selenium.webdriver import Keys

from pilotage.rundir import holder
from pilotage.rundir.layout import Layout
from tests.support.runner import Runner
from tests.support.waiting import wait_until
from tests.web.conftest import HOSTILE

pytestmark = pytest.mark.slow

CHATTY = "seq 30000; echo oops >&2; n=0; until [ -e go ]; do echo tick $((++n)); sleep 0.3; done"


def start(local, line):
    local.write("list", line)
    run = local.popen("pilotage", "run", "list", "--run", "run")
    wait_until((local.folder / "run/run.json").exists)
    return run


def test_every_view_has_an_address_and_users_text_stays_text(finished, page):
    page.live(finished)
    browser = page.browser
    page.wait_for("#found", "4 shown")
    browser.find_element("id", "search").send_keys("GREET:onerror")
    page.wait_for("#found", "1 shown")
    assert HOSTILE in page.text("#jobs")
    page.click("#jobs a")
    page.wait_for("dialog .log", f"</pre><script>{HOSTILE}")

    browser.refresh()
    page.wait_for("dialog .log", "</pre><script>")
    browser.back()
    wait_until(lambda: not page.ask("dialog", "it.open"))
    page.wait_for("#found", "1 shown")
    assert page.ask("#search", "it.value") == "GREET:onerror"
    browser.back()
    page.wait_for("#found", "4 shown")
    assert page.ask("#search", "it.value") == ""
    page.click("#zoom4")
    browser.refresh()
    assert page.ask("#zoom4", "it.checked")

    wait_until(lambda: browser.title.startswith(f"3 of 4, 1 failed · {finished.folder.name}/run"))
    assert browser.find_elements("tag name", "img") == []
    loaded = browser.execute_script("return performance.getEntriesByType('resource')")
    assert {entry["name"].split("/")[2] for entry in loaded} == {browser.current_url.split("/")[2]}
    assert browser.get_log("browser") == []


def test_a_live_run_keeps_its_newest_line_in_view_and_the_users_place(local, page):
    run = start(local, CHATTY)
    page.live(local)
    page.wait_for("#jobs", "so far")
    page.wait_for("#nodes", "connected")
    wait_until(lambda: page.ask("#timeline rect.running", "true"))

    page.click("#zoom16")
    page.ask("#timeline .scroll", "it.scrollLeft = 500")
    page.ask("#jobs a", "it.focus()")
    page.ask("#jobs [data-head=Name]", "getSelection().selectAllChildren(it)")
    rows, bars = page.text("#jobs"), page.ask("#timeline", "it.innerHTML")
    wait_until(lambda: page.text("#jobs") != rows and page.ask("#timeline", "it.innerHTML") != bars)
    assert page.ask("#timeline .scroll", "it.scrollLeft") == 500
    assert page.ask("#jobs a", "it === document.activeElement")
    assert page.ask("body", "getSelection().toString()").startswith("seq 30000")

    page.browser.switch_to.active_element.send_keys(Keys.ENTER)
    out, err = '.log[data-stream="1"]', '.log[data-stream="2"]'
    page.wait_for(out, "tick")
    before = page.text(out)
    wait_until(lambda: page.text(out) != before)
    assert page.ask(out, "it.scrollHeight - it.scrollTop - it.clientHeight < 2")
    assert page.in_view(out) and page.in_view(err) and page.text(err) == "oops"
    page.ask(out, "it.scrollTop = 0")
    before = page.text(out)
    wait_until(lambda: page.text(out) != before)
    assert page.ask(out, "it.scrollTop") == 0

    local.write("go", "")
    assert run.wait() == 0
    page.wait_for("#overview", "No dispatcher")
    assert not page.text(".notice")


def test_a_killed_dispatcher_is_named_with_what_to_type(local, page):
    run = start(local, "sleep 100")
    page.live(local)
    page.wait_for("#jobs", "running")
    run.kill()  # Or it would start another.
    run.wait()
    os.kill(holder.read(Layout(str(local.folder / "run"))).pid, signal.SIGKILL)

    page.wait_for(".notice", "no dispatcher")
    assert f"pilotage resubmit {local.folder}/run" in page.text(".notice")
    assert "1 last seen running" in page.text(".tiles")
    page.wait_for("#jobs", "last seen running")


def test_a_stopped_server_gets_a_steady_warning_in_view(finished, page):
    server = page.live(finished)
    page.wait_for("#found", "4 shown")
    page.click("#jobs a")
    page.ask("body", "scrollTo(0, it.scrollHeight)")
    server.kill()
    page.wait_for("#trouble", "does not answer")
    for _ in range(25):  # Longer than the pause between two tries of any part.
        assert page.in_view("#trouble")
        time.sleep(0.1)


def test_a_job_shows_its_variables_files_and_each_attempts_log(local, page):
    local.write("Émile.in", "")
    local.write(
        "p.toml",
        """
        [steps.copy]
        foreach = ["Émile"]
        run = '''printf '10%%\\r50%%\\rtry %s\\n' $PILOTAGE_ATTEMPT; cp $item.in $item.out
                 [ $PILOTAGE_ATTEMPT = 2 ]'''
        inputs = ["$item.in"]
        outputs = ["$item.out"]
        retries = 1
        """,
    )
    local.pilotage("run", "p.toml", "--run", "run", check=True)
    page.live(local)
    page.browser.find_element("id", "search").send_keys("éMILE")
    wait_until(lambda: "MILE" in page.browser.current_url)
    page.wait_for("#found", "1 shown")
    page.click("#jobs a")
    page.wait_for(".log", "try 2")
    assert page.text(".log") == "try 2"
    assert all(part in page.text("dl") for part in ("item='Émile'", "Émile.in", "Émile.out"))
    page.click(".attempts a")
    page.wait_for(".log", "try 1")


@pytest.mark.slurm(nodes=1)
def test_the_page_gives_slurms_own_reason_for_a_wait(slurm, page):
    slurm.occupy("n1")
    slurm.write("site.toml", 'provider = "slurm"\n[allocation]\ncores = 1\nwalltime = "10m"')
    slurm.write("list", "true")
    slurm.popen("pilotage", "run", "list", "--run", "run", "--site", "site.toml")
    wait_until((slurm.folder / "run/run.json").exists)
    # The cluster has a network of its own, so this server reads the run's files.
    outside = Runner(slurm.folder)
    try:
        page.live(outside)
        page.wait_for(".notice", 'The scheduler says: "Resources')
        assert "The nodes are busy" in page.text(".notice")
    finally:
        outside.close()


def test_a_glob_that_matches_nothing_is_named_with_what_to_type(local, page):
    local.write(
        "p.toml",
        """
        steps.a = {run = "echo 1 > a.txt", outputs = ["a.txt"]}
        steps.b = {run = "cat a.txt", inputs = ["a.txt"]}
        steps.c = {run = "true", after = ["b"], foreach = "*.absent"}
        """,
    )
    assert local.pilotage("run", "p.toml", "--run", "run").returncode == 65
    page.live(local)
    assert '"*.absent" matches nothing' in page.text(".notice")
    assert f"pilotage run {local.folder}/p.toml" in page.text(".notice")
    assert page.ask(".graph", "it.querySelectorAll('path').length") == 2  # One follows a file.

    local.write("p.toml", (local.folder / "p.toml").read_text().replace("echo 1", "echo 2"))
    local.pilotage("run", "p.toml", "--run", "run")
    page.wait_for("#jobs", "a.txt changed")
