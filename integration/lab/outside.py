"""The API server of a lab inside an emulated machine. It runs outside the machine, where it is many times faster.

The machine has no network device, so two serial ports lead out: one for requests such as "start", and one for the TCP
connections that reach the usual address on the lab's switch. kernels/boot.py is the other end of both.
"""

import contextlib
import functools
import json
import os
import socket
import threading
from pathlib import Path

from nodegate.model.errors import Problem

from .apiserver import ADDRESS, PORT, ApiServer
from .pipe import Pipe

REQUEST_PORT, TRAFFIC_PORT = "api-requests", "api-traffic"


@functools.cache
def _serial_port(name):
    """Return its descriptor. A port can be open only once."""
    (port,) = (
        port for port in Path("/sys/class/virtio-ports").iterdir() if (port / "name").read_text().strip() == name
    )
    return os.open(f"/dev/{port.name}", os.O_RDWR)


@functools.cache
def _pipe():
    return Pipe(_serial_port(TRAFFIC_PORT))


def _ask(*request):
    with open(_serial_port(REQUEST_PORT), "w", closefd=False) as port:
        print(json.dumps(request, default=str), file=port)
    with open(_serial_port(REQUEST_PORT), closefd=False) as port:
        answer = json.loads(port.readline())
    if "error" in answer:
        raise Problem(answer["error"])
    return answer["result"]


class OutsideApiServer(ApiServer):
    """It has no controllers, and no access to etcd."""

    def _launch(self):
        credentials = _ask("create")
        self.crt.write_text(credentials["certificate"])
        self.key.write_text(credentials["key"])
        self._listen()

    def start(self):
        _ask("start")
        self._listen()

    def stop(self):
        self._stop_listening()
        _ask("stop")

    def close(self):
        self._stop_listening()
        _ask("close")

    def kubectl(self, *arguments, **options):
        """It runs outside, so it sees the checkout but no file that a test has written."""
        return _ask("kubectl", arguments, options)

    def _listen(self):
        self.process = object()  # A new one tells `_connection` that the old connections have ended.
        with self.switch.entered():
            self._listener = socket.create_server((ADDRESS, PORT))
        threading.Thread(target=self._accept, args=(self._listener, _pipe()), daemon=True).start()

    @staticmethod
    def _accept(listener, pipe):
        with contextlib.suppress(OSError):
            while True:
                connection, _ = listener.accept()
                pipe.carry(connection)

    def _stop_listening(self):
        with contextlib.suppress(OSError):  # It has been stopped already.
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
