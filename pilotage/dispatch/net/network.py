"""Which port the dispatcher listens on, and which addresses it offers."""

import errno
import random
import socket
from collections.abc import Sequence

from pilotage.base.errors import SiteError
from pilotage.rundir.holder import LOOPBACK
from pilotage.site import Site

_BACKLOG = 4096


def addresses(sites: Sequence[Site]) -> list[str]:
    """What the sites name, with interfaces resolved, or else every address of this host."""
    import psutil

    interfaces = {
        name: [
            entry.address
            for entry in entries
            if entry.family in (socket.AF_INET, socket.AF_INET6) and "%" not in entry.address
        ]
        for name, entries in psutil.net_if_addrs().items()
    }
    outward = [a for listed in interfaces.values() for a in listed if not _is_loopback(a)]
    offered: list[str] = []
    for site in sites:
        named = [a for name in site.network.addresses for a in interfaces.get(name, [name])]
        offered += named or [*outward, socket.gethostname()]
    return list(dict.fromkeys(offered))


def _is_loopback(address: str) -> bool:
    return address.startswith("127.") or address in ("::1", "lo", "localhost")


def listen(sites: Sequence[Site], previous: int) -> socket.socket:
    """Prefer the previous holder's port, where workers without shared files will look."""
    networked = [site for site in sites if site.network.transport != "files"]
    private = all(
        site.network.addresses and all(map(_is_loopback, site.network.addresses))
        for site in networked
    )
    limited = [site for site in networked if site.network.ports]
    ranges = [site.network.ports for site in limited if site.network.ports]
    sources = " and ".join(site.source for site in limited)
    if ranges:
        allowed = range(max(low for low, _ in ranges), min(high for _, high in ranges) + 1)
        if not allowed:
            raise SiteError(f"network.ports in {sources} have no port in common. A run uses one.")
        ports = [previous] * (previous in allowed) + random.sample(allowed, len(allowed))
    else:
        ports = [previous, 0]
    for port in ports:
        try:
            return _bind(port, private)
        except OSError as error:
            if error.errno not in (errno.EADDRINUSE, errno.EACCES) or not port:
                raise SiteError(f"Cannot listen on {socket.gethostname()}: {error}.") from error
            why = error.strerror.partition(" (")[0] if error.strerror else "refused"
    which = f"port {ports[0]}" if len(allowed) == 1 else f"ports {allowed[0]}-{allowed[-1]}"
    raise SiteError(
        f"Cannot listen on {which} of {socket.gethostname()}: {why}. Another run may be using it. "
        f'Change network.ports in {sources}, or set network.transport = "files".'
    )


def _bind(port: int, private: bool) -> socket.socket:
    if private:
        return socket.create_server((LOOPBACK, port), backlog=_BACKLOG)
    if socket.has_dualstack_ipv6():
        return socket.create_server(
            ("", port), family=socket.AF_INET6, dualstack_ipv6=True, backlog=_BACKLOG
        )
    return socket.create_server(("", port), backlog=_BACKLOG)
