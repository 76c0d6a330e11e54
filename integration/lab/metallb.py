"""MetalLB: the real programs, or a stand-in for its layer-2 mode where they have not been built.

`make metallb` builds them, and names their folder in METALLB_BIN. The folder also has the module's CRDs.
"""

import contextlib
import os
import socket
import struct
import subprocess
from pathlib import Path

from nodegate_dataplane.layer2.segment import Segment
from nodegate_dataplane.netlink import links
from tests import objects

from . import packets
from .apiserver import ROOT

NAMESPACE = "metallb-system"
BUILT = ROOT / ".tools/metallb"


class RealMetalLB:
    def __init__(self, lab, folder, configuration):
        self._lab, self._folder = lab, folder
        lab.api.kubectl("apply", "--server-side", "-f", folder / "crds")
        lab.api.kubectl("wait", "--for=condition=Established", "crd", "--all")
        lab.api.create(objects.namespace(NAMESPACE))
        lab.api.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": objects.meta(f"{NAMESPACE}/default")})
        lab.api.create(objects.pod(f"{NAMESPACE}/self", schedulerName="none"))  # Both programs look their pod up.
        for node in lab.nodes:  # The speakers find each other by their pods, to notice a dead node.
            body = objects.pod(f"{NAMESPACE}/{node.name}", node.name, {"app": "speaker"}, hostNetwork=True)
            lab.api.set_status(lab.api.create(body), objects.pod_status([node.addresses[4]]))
        for body in configuration:
            lab.api.create(body)

    def controller(self, _addresses_by_service):
        return self._running(self._lab.n1, "controller", 17000, "--webhook-mode=disabled", "--disable-cert-rotation")

    @contextlib.contextmanager
    def speakers(self, _addresses):
        """Yields their processes."""
        with contextlib.ExitStack() as stack:
            yield [stack.enter_context(self.speaker(node)) for node in self._lab.nodes]

    def speaker(self, node):
        flags = (f"--node-name={node.name}", f"--ml-bindaddr={node.addresses[4]}", "--ml-labels=app=speaker")
        return self._running(node, "speaker", 17001, *flags)

    @contextlib.contextmanager
    def _running(self, node, program, probe_port, *flags):
        common = (f"--kubeconfig={self._lab.api.admin}", f"--namespace={NAMESPACE}", "--pod-name=self", "--port=0")
        with open(node.folder / f"{program}.log", "a") as log:
            command = (self._folder / program, *common, f"--health-probe-port={probe_port}", *flags)
            process = node.start(*command, stdout=log, stderr=subprocess.STDOUT)
        try:
            yield process
        finally:
            process.terminate()
            process.wait()


class StandIn:
    """It does what nodegate can see of MetalLB: it writes Services' status, and answers on n1 from user space."""

    def __init__(self, lab):
        self._lab = lab

    @contextlib.contextmanager
    def controller(self, addresses_by_service):
        for service, addresses in addresses_by_service:
            status = {"loadBalancer": {"ingress": [{"ip": address} for address in addresses]}}
            if not self._lab.published(service):
                self._lab.api.set_status(service, status, query="?fieldManager=controller")
        yield

    @contextlib.contextmanager
    def speakers(self, addresses):
        node = self._lab.n1
        with node.entered():
            uplink = next(link for link in links.links() if link.name == "eth0")
            segment = Segment(uplink)
            for address in addresses:
                segment.announce(address)
        with contextlib.closing(segment), node.socket(socket.AF_INET6, socket.SOCK_DGRAM) as member:
            for address in (address for address in addresses if ":" in address):
                prefix = socket.inet_pton(socket.AF_INET6, "ff02::1:ff00:0")[:-3]
                request = prefix + socket.inet_pton(socket.AF_INET6, address)[-3:] + struct.pack("I", uplink.number)
                member.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, request)
            with packets.Repeating(lambda: list(segment.read_claims(addresses))):
                yield


def install(lab, configuration):
    folder = os.environ.get("METALLB_BIN")
    return RealMetalLB(lab, Path(folder), configuration) if folder else StandIn(lab)
