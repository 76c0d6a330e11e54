"""Pod sandboxes, wired by the real CNI plugins in the way that a container runtime calls them."""

import json
import os
import sys
import uuid
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any, Self

from nodegate.model import nets
from nodegate.model.errors import Problem

from .isolation import plugin_folder
from .netns import Netns
from .network import Node


def installed(program: str) -> Path:
    """The path of one of our programs, in the environment that is running."""
    return Path(sys.executable).with_name(program)


class Sandbox(Netns):
    """The network namespace of the pod whose `key` is namespace/name. It has no interface until it is wired."""

    def __init__(self, node: Node, key: str) -> None:
        super().__init__()
        self.node = node
        self.key = key
        self.namespace, self.name = key.split("/")
        self.id = uuid.uuid4().hex
        self.addresses: dict[int, str] = {}  # By IP version.
        self.result: dict[str, Any] = {}  # The main plugin's answer to ADD.
        self.plugin = installed("nodegate-cni")
        self._main_config: dict[str, Any] = {
            "type": "bridge",
            "bridge": "cni0",
            "isGateway": True,
            "hairpinMode": True,
            "mtu": 1450,
            "ipam": {
                "type": "host-local",
                "dataDir": str(node.folder / "ipam"),
                "ranges": [[{"subnet": cidr}] for cidr in node.pod_cidrs],
                "routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}],
            },
        }

    def add(self) -> Self:
        """The whole of ADD: the main plugin's part, and then nodegate's."""
        self.wire()
        checked_output(self.call_nodegate("ADD"))
        return self

    def wire(self) -> Self:
        """The main plugin's part of ADD, which makes the interface and gives it addresses."""
        self.result = json.loads(self._call_main_plugin("ADD"))
        self.addresses = {}
        for entry in self.result["ips"]:
            address, _, _prefix_length = entry["address"].partition("/")
            self.addresses[nets.version(address)] = address
        return self

    def call_nodegate(self, command: str, **config: Any) -> CompletedProcess[str]:
        return self.call(self.plugin, command, {"type": "nodegate-cni", "runDir": str(self.node.run_dir), **config})

    def call(self, plugin: Path, command: str, config: dict[str, Any]) -> CompletedProcess[str]:
        """Run any CNI plugin for this sandbox. It is allowed to fail."""
        environment = {
            "PATH": os.environ["PATH"],
            "CNI_COMMAND": command,
            "CNI_CONTAINERID": self.id,
            "CNI_NETNS": self.path,
            "CNI_IFNAME": "eth0",
            "CNI_ARGS": self._cni_arguments(),
            "CNI_PATH": str(plugin_folder()),
        }
        defaults: dict[str, Any] = {"cniVersion": "1.0.0", "name": "cbr0"}
        if self.result:
            defaults["prevResult"] = self.result
        return self.node.attempt(plugin, env=environment, input=json.dumps(defaults | config))

    def _cni_arguments(self) -> str:
        return f"IgnoreUnknown=1;K8S_POD_NAMESPACE={self.namespace};K8S_POD_NAME={self.name}"

    def _call_main_plugin(self, command: str) -> str:
        plugin = plugin_folder() / self._main_config["type"]
        return checked_output(self.call(plugin, command, self._main_config))


def checked_output(done: CompletedProcess[str]) -> str:
    if done.returncode:
        raise Problem(f"a CNI plugin failed: {done.stdout}{done.stderr}")
    return done.stdout
