"""Pod sandboxes, wired by the real CNI plugins in the way that a container runtime calls them."""

import json
import os
import sys
import uuid
from contextlib import closing
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

from nodegate.model import nets
from nodegate.model.errors import Problem
from nodegate_dataplane.neighbours import Segment
from nodegate_dataplane.netlink import links

from .isolation import plugin_folder
from .netns import Netns
from .network import Node


def installed(program: str) -> Path:
    return Path(sys.executable).with_name(program)


class Sandbox(Netns):
    def __init__(self, node: Node, key: str, uid: str = "", *, main: str = "bridge", last_host: int = 250) -> None:
        """`last_host` bounds the pool of addresses, which starts at 2."""
        super().__init__()
        self.node, self.key, self.uid, self.id = node, key, uid, uuid.uuid4().hex
        self.addresses: dict[int, str] = {}
        self.result: dict[str, Any] = {}
        self.plugin = installed("nodegate-cni")
        ranges = [
            [{"subnet": cidr, "rangeEnd": nets.text(nets.number(first) + last_host, version)}]
            for cidr, (version, first) in zip(node.pod_cidrs, node.networks.items(), strict=True)
        ]
        routes = [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}]
        ipam = {"type": "host-local", "dataDir": str(node.folder / "ipam"), "ranges": ranges, "routes": routes}
        self._main = {"type": main, "bridge": "cni0", "isGateway": True, "hairpinMode": True, "mtu": 1450, "ipam": ipam}

    def call(self, program: Path, command: str, config: dict[str, Any], arguments: str = "") -> CompletedProcess[str]:
        namespace, name = self.key.split("/")
        named = f"IgnoreUnknown=1;K8S_POD_NAMESPACE={namespace};K8S_POD_NAME={name};K8S_POD_UID={self.uid}{arguments}"
        environment = {
            "PATH": os.environ["PATH"],
            "CNI_COMMAND": command,
            "CNI_CONTAINERID": self.id,
            "CNI_NETNS": self.path,
            "CNI_IFNAME": "eth0",
            "CNI_ARGS": named,
            "CNI_PATH": str(plugin_folder()),
        }
        whole = {
            "cniVersion": "1.0.0",
            "name": "cbr0",
            **({"prevResult": self.result} if self.result else {}),
            **config,
        }
        return self.node.attempt(program, env=environment, input=json.dumps(whole))

    def ours(self, command: str, **config: Any) -> CompletedProcess[str]:
        return self.call(self.plugin, command, {"type": "nodegate-cni", "runDir": str(self.node.run_dir), **config})

    def wire(self, *addresses: str) -> Sandbox:
        """The main plugin's part of ADD."""
        config = self._main | ({"args": {"cni": {"ips": addresses}}} if addresses else {})
        self.result = json.loads(_output(self.call(plugin_folder() / str(self._main["type"]), "ADD", config)))
        found = (each["address"].partition("/")[0] for each in self.result["ips"])
        self.addresses = {nets.version(each): each for each in found}
        # Version 1.1 of the bridge plugin leaves neighbours with the MAC of the address's last holder.
        with self.entered(), closing(Segment(next(each for each in links.links() if each.name == "eth0"))) as segment:
            for address in self.addresses.values():
                segment.announce(address)
        return self

    def add(self, *addresses: str) -> Sandbox:
        _output(self.wire(*addresses).ours("ADD"))
        return self

    def unwire(self) -> None:
        _output(self.call(plugin_folder() / str(self._main["type"]), "DEL", self._main))

    def delete(self) -> None:
        _output(self.ours("DEL"))
        self.unwire()
        self.close()


def _output(done: CompletedProcess[str]) -> str:
    if done.returncode:
        raise Problem(f"a CNI plugin failed: {done.stdout}{done.stderr}")
    return done.stdout
