"""python -m kernels.boot QEMU...: runs a machine, and the API servers that its tests ask for.

`integration.lab.outside` is the other end. This runs in throwaway namespaces, as every part of the lab does.
"""

import contextlib
import json
import socket
import subprocess
import sys
import threading

from integration.lab import outside
from integration.lab.apiserver import ADDRESS, PORT, ApiServer
from integration.lab.pipe import Pipe
from nodegate.demo import traffic
from nodegate.demo.network import Network
from nodegate.model.errors import Problem

_LONGEST_RUN_SECONDS = 4 * 3600


class ApiService:
    """Each public method is a request that the machine can make."""

    def __init__(self):
        self._network = Network()
        self._server = None

    def create(self):
        self.close()
        self._network = Network()
        self._server = ApiServer(self._network)
        return {"certificate": self._server.crt.read_text(), "key": self._server.key.read_text()}

    def start(self):
        self._server.start()

    def stop(self):
        self._server.stop()

    def kubectl(self, arguments, options):
        return self._server.kubectl(*arguments, **options)

    def close(self):
        if self._server:
            self._server.close()
        self._server = None
        self._network.close()

    def answer_requests(self, port):
        requests = {
            method.__name__: method for method in (self.create, self.start, self.stop, self.kubectl, self.close)
        }
        with contextlib.suppress(ConnectionError):  # The machine has stopped.
            for line in port.makefile():
                name, *arguments = json.loads(line)
                try:
                    answer = {"result": requests[name](*arguments)}
                except (Problem, OSError) as error:
                    answer = {"error": str(error)}
                port.sendall(json.dumps(answer).encode() + b"\n")

    def connect(self):
        return traffic.connect(self._network.switch, ADDRESS, PORT)


def main(qemu):
    ours, theirs = {}, {}
    qemu += ["-device", "virtio-serial-pci"]
    for name in (outside.REQUEST_PORT, outside.TRAFFIC_PORT):
        ours[name], theirs[name] = socket.socketpair()
        qemu += ["-chardev", f"socket,id={name},fd={theirs[name].fileno()}"]
        qemu += ["-device", f"virtserialport,chardev={name},name={name}"]
    service = ApiService()
    Pipe(ours[outside.TRAFFIC_PORT].fileno(), connect=service.connect)
    threading.Thread(target=service.answer_requests, args=[ours[outside.REQUEST_PORT]], daemon=True).start()
    descriptors = [port.fileno() for port in theirs.values()]
    return subprocess.run(qemu, pass_fds=descriptors, timeout=_LONGEST_RUN_SECONDS).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
