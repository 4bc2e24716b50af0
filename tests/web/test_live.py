import urllib.error
import urllib.request

import psutil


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


def test_the_page_is_on_loopback_and_every_part_needs_the_token(finished):
    server, tunnel, address = serve(finished)
    [socket] = [c for c in psutil.Process(server.pid).net_connections() if c.status == "LISTEN"]
    assert socket.laddr.ip == "127.0.0.1"
    assert f"-L {socket.laddr.port}:127.0.0.1:{socket.laddr.port} " in tunnel
    base, token = address.split("?token=")
    for path in ("", "part/overview", "part/timeline", "part/nodes", "part/jobs", "part/job"):
        assert status_of(f"{base}{path}?id=1&token={token}") == 200
        assert status_of(f"{base}{path}?id=1&token=%C3%A9") == 403
        assert status_of(f"{base}{path}?id=1") == 403
    assert status_of(f"{base}part/job?id=99&token={token}") == 404
    assert status_of(f"{base}part/jobs?after=x&token={token}") == 400
