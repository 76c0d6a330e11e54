"""A pod's sandbox, with what tests need beyond the demo: a UID, chosen addresses, another main plugin, and DEL."""

import enum
from contextlib import closing

from nodegate.demo.pods import Sandbox, checked_output
from nodegate.model import nets
from nodegate_dataplane.layer2.segment import Segment
from nodegate_dataplane.netlink import links

DEFAULT_LAST_HOST = 250


class ErrorCode(enum.IntEnum):
    """From the CNI specification. The tests do not take them from the product, which they check."""

    INCOMPATIBLE_VERSION = 1
    INVALID_ENVIRONMENT = 4
    UNDECODABLE_CONTENT = 6
    INVALID_CONFIGURATION = 7
    TRY_AGAIN_LATER = 11
    NOT_AVAILABLE = 50


class LabSandbox(Sandbox):
    def __init__(self, node, key, uid="", *, main_plugin="bridge", last_host=DEFAULT_LAST_HOST):
        """Its addresses come from hosts 2 to `last_host` of the node's pod CIDRs. A small pool forces reuse."""
        super().__init__(node, key)
        self.uid = uid
        self.extra_cni_arguments = ""  # Appended to CNI_ARGS as it is.
        self._main_config["type"] = main_plugin
        self._main_config["ipam"]["ranges"] = [
            [{"subnet": cidr, "rangeEnd": nets.text(nets.number(network) + last_host, version)}]
            for cidr, (version, network) in zip(node.pod_cidrs, node.networks.items(), strict=True)
        ]

    def add(self, *addresses):
        """The whole of ADD. With no `addresses`, it takes the next free ones."""
        self.wire(*addresses)
        checked_output(self.call_nodegate("ADD"))
        return self

    def wire(self, *addresses):
        """The main plugin's part of ADD alone, so nodegate is not told of the pod."""
        if addresses:
            self._main_config["args"] = {"cni": {"ips": addresses}}
        try:
            super().wire()
        finally:
            self._main_config.pop("args", None)
        self._announce_addresses()
        return self

    def delete(self):
        """The whole of DEL, and the end of the network namespace."""
        checked_output(self.call_nodegate("DEL"))
        self._call_main_plugin("DEL")
        self.close()

    def _cni_arguments(self):
        return f"{super()._cni_arguments()};K8S_POD_UID={self.uid}{self.extra_cni_arguments}"

    def _announce_addresses(self):
        """Version 1.1 of the bridge plugin leaves neighbours with the MAC of the address's previous owner."""
        with self.entered():
            eth0 = next(interface for interface in links.links() if interface.name == "eth0")
            with closing(Segment(eth0)) as segment:
                for address in self.addresses.values():
                    segment.announce(address)
