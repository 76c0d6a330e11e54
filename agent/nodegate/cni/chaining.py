"""Keeps our entry in the network configuration that the container runtime uses, and takes it out again.

The runtime uses the first file by name. flannel's file is rewritten at every start of k3s, and a lone plugin's
file cannot hold a chain, so those get an earlier-sorting copy, the shadow. Any other list is edited in place.
"""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

from . import files, plugin

PLUGIN = "nodegate-cni"
SHADOW = "05-nodegate.conflist"
_REWRITTEN_BY_K3S = "10-flannel.conflist"
_COPIED = "nodegate.dev/copied"  # In the shadow: the types that came from the original.
_SUFFIXES = (".conf", ".conflist", ".json")
_NEW_FILE_MODE = 0o600

type Config = dict[str, Any]  # Of a network, or of one of its plugins.


class NotChained(Exception):
    """New pods do not reach the plugin. The text says why."""


class WrongBinDir(NotChained):
    """The runtime seems to look for plugins in another folder, where it would not find ours."""


def chain(folder: Path, bin_dir: Path, run_dir: str) -> bool:
    """Return whether a file changed."""
    entry, shadow = {"type": PLUGIN, "runDir": run_dir}, folder / SHADOW
    network = _default_network(folder)
    if network is None:
        shadow.unlink(missing_ok=True)
        raise NotChained(f"{folder} has no network configuration yet")
    path, config, is_named_by_multus = network
    if config.get("cniVersion") not in plugin.VERSIONS:
        raise NotChained(f"{path} needs a cniVersion from {plugin.VERSIONS[0]} to {plugin.VERSIONS[-1]}")
    try:
        _require_other_plugins(path, config, bin_dir)
    except WrongBinDir:
        unchain(folder)  # No pod could start with our entry there.
        raise

    # Multus reads the very file that it names, so a shadow would be ignored.
    if "plugins" in config and (is_named_by_multus or path.name != _REWRITTEN_BY_K3S):
        has_changed = False
        if entry not in config["plugins"]:
            has_changed = _write(path, config | {"plugins": [*_other_plugins(config), entry]})
        shadow.unlink(missing_ok=True)
        return has_changed
    if is_named_by_multus or path.name < SHADOW:
        raise NotChained(f"{path} holds one plugin and cannot be chained to; turn it into a .conflist")
    return _write(shadow, _shadow_of(config, entry, shadow))


def check(folder: Path) -> Path:
    """Return the file through which new pods reach the plugin."""
    paths = _config_files(folder)
    if not paths:
        raise NotChained(f"{folder} has no network configuration")
    path = paths[0]
    if multus := _multus_plugin(_read(path)):
        path = _file_named_by(multus, folder) or path
    # At any depth, because Multus keeps its copy of the network under `delegates`.
    if f'"{PLUGIN}"' not in json.dumps(_read(path)):
        raise NotChained(f"{path} is the configuration in use, and lacks {PLUGIN}")
    return path


def check_bin_dir(folder: Path, bin_dir: Path) -> None:
    if network := _default_network(folder):
        path, config, _is_named_by_multus = network
        _require_other_plugins(path, config, bin_dir)


def _require_other_plugins(path: Path, config: Config, bin_dir: Path) -> None:
    types = dict.fromkeys(str(member.get("type")) for member in _other_plugins(config))
    # k3s's plugins are links to a folder that our container does not have, so a link that dangles counts.
    if missing := [name for name in types if not os.path.lexists(bin_dir / name)]:
        raise WrongBinDir(
            f"{bin_dir} lacks {', '.join(missing)}, which {path.name} names, "
            "so the container runtime must have its plugins in another folder: give that one as --cni-bin-dir"
        )


def unchain(folder: Path) -> None:
    (folder / SHADOW).unlink(missing_ok=True)
    for path in _config_files(folder):
        try:
            config = _read(path)
        except NotChained:
            continue
        multus = _multus_plugin(config) or {}
        delegates = [delegate for delegate in multus.get("delegates", ()) if isinstance(delegate, dict)]
        chained = [network for network in (config, *delegates) if _other_plugins(network) != _plugins(network)]
        for network in chained:
            network["plugins"] = _other_plugins(network)
        if chained:
            _write(path, config)


def _default_network(folder: Path) -> tuple[Path, Config, bool] | None:
    """The file that gives pods their first interface, its contents, and whether Multus names it. Never the shadow."""
    for path in _config_files(folder):
        if path.name == SHADOW:
            continue
        config = _read(path)
        multus = _multus_plugin(config)
        if multus is None:
            return path, config, False
        if named := _file_named_by(multus, folder):
            return named, _read(named), True
        # A Multus that names no network copies the next file itself.
    return None


def _shadow_of(original: Config, entry: Config, shadow: Path) -> Config:
    plugins = _other_plugins(original)
    copied_types = [member.get("type") for member in plugins]
    added_by_others = []
    with contextlib.suppress(NotChained):
        # Istio and Linkerd add themselves to the first file, which is ours.
        old_shadow = _read(shadow)
        ever_copied = [*copied_types, *old_shadow.get(_COPIED, ())]
        added_by_others = [member for member in _other_plugins(old_shadow) if member.get("type") not in ever_copied]
    header = original if "plugins" in original else {key: original.get(key) for key in ("cniVersion", "name")}
    return header | {_COPIED: copied_types, "plugins": [*plugins, entry, *added_by_others]}


def _plugins(network: Config) -> list[Config]:
    """A file with no list of plugins is itself the configuration of one."""
    return list(network.get("plugins", [network]))


def _other_plugins(network: Config) -> list[Config]:
    return [member for member in _plugins(network) if member.get("type") != PLUGIN]


def _multus_plugin(network: Config) -> Config | None:
    for member in _plugins(network):
        if str(member.get("type")).startswith("multus"):
            return member
    return None


def _file_named_by(multus: Config, folder: Path) -> Path | None:
    """`clusterNetwork` is a network's name, or a path as Multus's own container sees it."""
    name = multus.get("clusterNetwork")
    if not isinstance(name, str):
        return None
    if "/" in name:
        return folder / Path(name).name
    for path in _config_files(folder):
        if path.name != SHADOW and _read(path).get("name") == name:
            return path
    return None


def _config_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if path.suffix in _SUFFIXES and path.is_file())


def _read(path: Path) -> Config:
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise NotChained(f"cannot read {path}: {error}") from error
    plugins = config.get("plugins", [config]) if isinstance(config, dict) else None
    if not isinstance(plugins, list) or not plugins or not all(isinstance(member, dict) for member in plugins):
        raise NotChained(f"{path} is not a network configuration")
    return dict(config)


def _write(path: Path, config: Config) -> bool:
    mode = path.stat().st_mode & 0o777 if path.exists() else _NEW_FILE_MODE
    return files.replace(path, json.dumps(config, indent=2).encode() + b"\n", mode)
