import urllib.error
import urllib.request

import psutil
import pytest

from tests.support.waiting import wait_until
from tests.web.conftest import HOSTILE


def serve(runner):
    server = runner.popen("pilotage", "web", "run")
    tunnel, address = server.stdout.readline(), server.stdout.readline().strip()
    return server, tunnel, address


def status_of(address):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as reply:
            return reply.status
    except urllib.error.HTTPError as refusal:
        return refusal.code


def text_of(browser, selector):
    script = "return document.querySelector(arguments[0])?.innerText ?? ''"
    return browser.execute_script(script, selector)


def test_the_page_is_on_loopback_and_every_part_needs_the_token(finished):
    server, tunnel, address = serve(finished)
    [socket] = [c for c in psutil.Process(server.pid).net_connections() if c.status == "LISTEN"]
    assert socket.laddr.ip == "127.0.0.1"
    assert f"-L {socket.laddr.port}:127.0.0.1:{socket.laddr.port} " in tunnel
    base, token = address.split("?token=")
    for path in ("", "part/overview", "part/timeline", "part/jobs", "part/job"):
        assert status_of(f"{base}{path}?id=1&token={token}") == 200
        assert status_of(f"{base}{path}?id=1&token=%C3%A9") == 403
        assert status_of(f"{base}{path}?id=1") == 403
    assert status_of(f"{base}part/job?id=99&token={token}") == 404
    assert status_of(f"{base}part/jobs?after=x&token={token}") == 400


@pytest.mark.slow
def test_the_page_searches_jobs_and_shows_their_logs_as_text(finished, browser):
    address = serve(finished)[2]
    browser.get(address)
    wait_until(lambda: "4 shown" in text_of(browser, "#found"))
    wait_until(lambda: "greet" in text_of(browser, "#overview"))

    browser.find_element("id", "search").send_keys("onerror")
    wait_until(lambda: "1 shown" in text_of(browser, "#found"))
    assert HOSTILE in text_of(browser, "#jobs")
    browser.execute_script("document.querySelector('#jobs button').click()")
    wait_until(lambda: f"</pre><script>{HOSTILE}" in text_of(browser, "dialog .log"))

    assert browser.title == "Pilotage: run"
    assert browser.find_elements("tag name", "img") == []
    loaded = browser.execute_script("return performance.getEntriesByType('resource')")
    assert {entry["name"].split("/")[2] for entry in loaded} == {address.split("/")[2]}
    assert browser.get_log("browser") == []


@pytest.mark.slow
def test_the_page_follows_a_live_run(local, browser):
    local.write("wait.txt", "echo under way; until [ -e go ]; do sleep 0.1; done\n")
    run = local.popen("pilotage", "run", "wait.txt", "--run", "run")
    wait_until((local.folder / "run/run.json").exists)
    browser.get(serve(local)[2])
    wait_until(lambda: "running" in text_of(browser, "#jobs"))
    wait_until(lambda: "connected" in text_of(browser, "#overview"))
    wait_until(lambda: browser.find_elements("css selector", "#timeline rect.running"))
    browser.execute_script("document.querySelector('#jobs button').click()")
    wait_until(lambda: "under way" in text_of(browser, "dialog .log"))

    local.write("go", "")
    assert run.wait() == 0
    wait_until(lambda: "done" in text_of(browser, "#jobs"))
    wait_until(lambda: "No dispatcher" in text_of(browser, "#overview"))
