"""Finds a site's file, and the files that it extends."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from pilotage import text
from pilotage.base.errors import DataError, SiteError
from pilotage.site import parse
from pilotage.site.parse import Layer, refuse
from pilotage.site.provider_traits import BUILT_IN, complete
from pilotage.site.types import Site

Name = str | os.PathLike[str] | Mapping[str, Any]

_DICT = "<dict>"  # What messages call the tables that a script gives in place of a file.

_PACKAGE = Path(os.path.abspath(__file__)).parent
# A wheel carries the shipped sites inside the package. A checkout has them at its top.
_SHIPPED = _PACKAGE / "shipped"
if not _SHIPPED.is_dir():
    _SHIPPED = _PACKAGE.parent.parent / "site-configs"


def load(name: Name | None = None) -> Site:
    """The site at a path, of a name or in a dict; by default $PILOTAGE_SITE, else `local`."""
    if isinstance(name, Mapping):
        here = Path.cwd() / _DICT
        layers = _layers(here, _as_toml(name))
        _check_provider(*parse.provider(layers))
        return complete(parse.parse(layers, "dict", str(here)))
    given = os.fspath(name or os.environ.get("PILOTAGE_SITE") or "")
    path = _find(given or "local", Path() if given else None)
    if path is None:
        raise SiteError(("" if name else "PILOTAGE_SITE: ") + _missing(given, Path()))
    layers = _layers(path)
    _check_provider(*parse.provider(layers))
    source = path.stem if path.parent == _SHIPPED else str(path)
    return complete(parse.parse(layers, path.stem, source))


def load_all(names: Iterable[Name | None]) -> list[Site]:
    """Several sites, each once and under a name of its own. None given means the default."""
    sites: dict[str, Site] = {}
    for site in map(load, list(names) or [None]):
        if any(site == replace(other, name=site.name) for other in sites.values()):
            continue
        name, number = site.name, 1
        while name in sites:
            number += 1
            name = f"{site.name}-{number}"
        sites[name] = replace(site, name=name)
    return list(sites.values())


def shipped() -> list[str]:
    """The names of the sites that come with Pilotage."""
    return sorted(path.stem for path in _SHIPPED.glob("*.toml"))


def _personal() -> Path:
    config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return Path(config, "pilotage", "sites")


def _find(name: str, beside: Path | None, skip: Path | None = None) -> Path | None:
    """The file that a name stands for. `skip` lets a user's lumi.toml extend the shipped one."""
    places = [] if beside is None else [beside / os.path.expanduser(name)]
    if beside is not None and os.sep not in name and os.path.isfile(places[0]):
        # A program or a log that shares a site's name is not that site.
        named = (folder / f"{name}.toml" for folder in (_personal(), _SHIPPED))
        places = [] if any(map(os.path.isfile, named)) else places
    if os.sep not in name:
        file = name.removesuffix(".toml") + ".toml"
        places += [_personal() / file, _SHIPPED / file] if beside is None or file != name else []
    for place in places:
        path = Path(os.path.abspath(place))
        if path != skip and os.path.exists(path) and not os.path.isdir(path):
            return path
    return None


def _missing(name: str, beside: Path) -> str:
    names = sorted({*shipped(), *(path.stem for path in _personal().glob("*.toml"))})
    nearby = [os.path.normpath(path) for path in beside.glob("*.toml")]
    meant = text.nearest(name, names + nearby)
    hint = f'Did you mean "{meant}"?' if meant else f"The named sites are: {', '.join(names)}."
    return f"{name}: no such site file, nor a site of that name in {_personal()}. {hint}"


def _as_toml(value: Any) -> Any:
    """A copy in the types that a file would give. None leaves a key out."""
    if isinstance(value, Mapping):
        return {str(key): _as_toml(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return list(map(_as_toml, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _layers(path: Path, tables: dict[str, Any] | None = None) -> list[Layer]:
    layers: list[Layer] = []
    while True:
        try:
            given = tables is not None and not layers
            layer = Layer(
                str(path), (tables or {}) if given else text.read_toml(path, limit=1 << 20)
            )
        except DataError as error:
            raise SiteError(str(error)) from None
        _anchor_paths(layer)
        layers.insert(0, layer)
        base = layer.tables.get("extends")
        if base is None:
            return layers
        if not isinstance(base, str):
            refuse(layer.path, "extends", "give one site's name or path, in quotes.")
        found = _find(base, path.parent, skip=path)
        if found is None and _find(base, path.parent) is None:
            refuse(layer.path, "extends", _missing(base, path.parent))
        files = (other.path for other in layers if not other.path.endswith(_DICT))
        if found is None or any(os.path.samefile(found, file) for file in files):
            refuse(layer.path, "extends", f'"{base}" leads back to this file. Remove the loop.')
        path = found


def _anchor_paths(layer: Layer) -> None:
    """Make relative paths start at the file's folder. Commands and image names stay as given."""
    worker = layer.tables.get("worker")
    if not isinstance(worker, dict):
        return
    for key in ("python", "container", "environment"):
        value = worker.get(key)
        if not isinstance(value, str) or not value.strip() or "://" in value:
            continue
        value = value.strip()
        path = os.path.join(os.path.dirname(layer.path), os.path.expanduser(value))
        is_path = {
            "python": os.sep in value,
            "container": value.startswith((".", "~"))
            or value.endswith(".sif")
            or os.path.exists(path),
            "environment": True,
        }
        if is_path[key]:
            worker[key] = os.path.normpath(path)  # Not resolved: a venv's python is a link.


def _check_provider(name: str, path: str) -> None:
    if name in BUILT_IN:
        return
    from importlib.metadata import entry_points

    installed = sorted({*BUILT_IN, *entry_points(group="pilotage.providers").names})
    if name not in installed:
        meant = text.nearest(name, installed)
        hint = f'Did you mean "{meant}"?' if meant else "Install the package that provides it."
        refuse(path, "provider", f'"{name}" is not one of {", ".join(installed)}. {hint}')
