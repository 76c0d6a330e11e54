"""Removes the taint that keeps pods off a new node until the plugin is chained."""

import msgspec

from nodegate.model import kinds, names

from .client import MERGE, Api


async def remove_startup_taint(api: Api, name: str) -> None:
    """The server answers 409 if the Node changes between our read and our write."""
    path = kinds.NODE.path(name=name)
    node = msgspec.json.decode(await api.call("GET", path))
    taints = node["spec"].get("taints", [])
    others = [taint for taint in taints if taint["key"] != names.NOT_READY_TAINT]
    if others != taints:
        patch = {
            "metadata": {"resourceVersion": node["metadata"]["resourceVersion"]},
            "spec": {"taints": others or None},
        }
        await api.call("PATCH", path, patch, MERGE)
