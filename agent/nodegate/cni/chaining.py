"""Keeps our entry in the network configuration that the container runtime uses, and takes it out again.

The runtime uses the first file by name. flannel's file is rewritten at every start of k3s, and a lone plugin's
file cannot hold a chain, so those get an earlier-sorting copy, the shadow. Any other list is edited in place.
"""

import contextlib
import json
from pathlib import Path
from typing import Any

from . import files, plugin

PLUGIN = "nodegate-cni"
SHADOW = "05-nodegate.conflist"
_REWRITTEN = "10-flannel.conflist"
_COPIED = "nodegate.dev/copied"  # In the shadow: the types that came from the original.

Config = dict[str, Any]


class NotChained(Exception):
    pass


def _configs(folder: Path) -> list[Path]:
    return sorted(
        each for each in folder.glob("*") if each.suffix in (".conf", ".conflist", ".json") and each.is_file()
    )


def _read(path: Path) -> Config:
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise NotChained(f"cannot read {path}: {error}") from error
    plugins = config.get("plugins", [config]) if isinstance(config, dict) else None
    if not isinstance(plugins, list) or not plugins or not all(isinstance(each, dict) for each in plugins):
        raise NotChained(f"{path} is not a network configuration")
    return dict(config)


def _write(path: Path, config: Config) -> bool:
    mode = path.stat().st_mode & 0o777 if path.exists() else 0o600
    return files.replace(path, json.dumps(config, indent=2).encode() + b"\n", mode)


def _plugins(config: Config) -> list[Config]:
    return list(config.get("plugins", [config]))


def _others(config: Config) -> list[Config]:
    return [each for each in _plugins(config) if each.get("type") != PLUGIN]


def _multus(config: Config) -> Config | None:
    return next((each for each in _plugins(config) if str(each.get("type")).startswith("multus")), None)


def _named_network(folder: Path, multus: Config) -> Path | None:
    name = multus.get("clusterNetwork")
    if not isinstance(name, str):
        return None
    named = (each for each in _configs(folder) if each.name != SHADOW and _read(each).get("name") == name)
    return folder / Path(name).name if "/" in name else next(named, None)


def chain(folder: Path, run_dir: str) -> bool:
    """Return whether a file changed."""
    entry, shadow = {"type": PLUGIN, "runDir": run_dir}, folder / SHADOW
    for path in (each for each in _configs(folder) if each != shadow):
        config = _read(path)
        if multus := _multus(config):
            if not (named := _named_network(folder, multus)):
                continue  # Multus copies the next file itself.
            path, config = named, _read(named)
        if config.get("cniVersion") not in plugin.VERSIONS:
            raise NotChained(f"{path} needs a cniVersion from {plugin.VERSIONS[0]} to {plugin.VERSIONS[-1]}")
        if "plugins" in config and (multus or path.name != _REWRITTEN):
            changed = entry not in config["plugins"] and _write(path, config | {"plugins": [*_others(config), entry]})
            shadow.unlink(missing_ok=True)
            return changed
        if multus or path.name < SHADOW:
            raise NotChained(f"{path} holds one plugin and cannot be chained to; turn it into a .conflist")
        return _write(shadow, _shadow_of(config, entry, shadow))
    shadow.unlink(missing_ok=True)
    raise NotChained(f"{folder} has no network configuration yet")


def _shadow_of(original: Config, entry: Config, shadow: Path) -> Config:
    plugins, added = _others(original), []
    copied = [each.get("type") for each in plugins]
    with contextlib.suppress(NotChained):
        old = _read(shadow)
        # Istio and Linkerd add themselves to the first file, which is ours.
        added = [each for each in _others(old) if each.get("type") not in (*copied, *old.get(_COPIED, ()))]
    head = original if "plugins" in original else {key: original.get(key) for key in ("cniVersion", "name")}
    return head | {_COPIED: copied, "plugins": [*plugins, entry, *added]}


def check(folder: Path) -> Path:
    """Return the file through which new pods reach the plugin."""
    path = next(iter(_configs(folder)), None)
    if not path:
        raise NotChained(f"{folder} has no network configuration")
    if (multus := _multus(_read(path))) and (named := _named_network(folder, multus)):
        path = named
    if f'"{PLUGIN}"' not in json.dumps(_read(path)):
        raise NotChained(f"{path} is the configuration in use, and lacks {PLUGIN}")
    return path


def unchain(folder: Path) -> None:
    (folder / SHADOW).unlink(missing_ok=True)
    for path in _configs(folder):
        with contextlib.suppress(NotChained):
            config = _read(path)
            delegates = [each for each in (_multus(config) or {}).get("delegates", ()) if isinstance(each, dict)]
            chained = [each for each in (config, *delegates) if _others(each) != _plugins(each)]
            for each in chained:
                each["plugins"] = _others(each)
            if chained:
                _write(path, config)
