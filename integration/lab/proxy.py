"""A proxy in front of the real API server that can refuse, or swallow, what passes."""

import contextlib
import enum
import json
import re
import select
import socket
import ssl
import threading
from http import HTTPStatus

from nodegate.demo import traffic

from .apiserver import ADDRESS, PORT

_REQUEST_LINE = re.compile(rb"[A-Z]+ (/\S*) HTTP/1\.1\r\n")


class Fault(enum.Enum):
    BLACK_HOLE = enum.auto()  # Connections stay open and silent.


class FaultyProxy:
    """`fault` is None, a `Fault`, or the HTTP status with which to refuse every request."""

    def __init__(self, api, port):
        self.fault, self.requests = None, 0
        self._api = api
        self._generation = 0  # Raising it ends every open connection.
        self.targets = []  # The path and query of every request that was passed on.
        self._latest_target, self._stalled = {}, set()  # By the client's connection.
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._context.load_cert_chain(api.crt, api.key)
        self._listener = api.switch.socket(socket.AF_INET, socket.SOCK_STREAM)
        self._listener.bind((ADDRESS, port))
        self._listener.listen(128)
        threading.Thread(target=self._accept, daemon=True).start()

    def set(self, fault):
        """Open connections end, unless they are to be swallowed."""
        self.fault, self.requests = fault, 0
        if fault is not Fault.BLACK_HOLE:
            self._generation += 1

    def stall_watch(self, plural):
        """The open watch of this resource stays open, and delivers nothing more. All other requests pass."""
        watches = [
            connection
            for connection, target in list(self._latest_target.items())
            if f"/{plural}?" in target and "watch=1" in target and connection not in self._stalled
        ]
        self._stalled.update(watches)
        return bool(watches)

    def close(self):
        self.set(None)
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, plain):
        generation = self._generation
        with contextlib.suppress(OSError), self._context.wrap_socket(plain, server_side=True) as client:
            self.requests += 1
            status = self.fault
            if isinstance(status, int):
                client.recv(1 << 20)
                body = json.dumps({"kind": "Status", "code": status, "message": "injected"})
                head = f"HTTP/1.1 {status} No\r\nConnection: close\r\nContent-Length: {len(body)}\r\n"
                if status == HTTPStatus.TOO_MANY_REQUESTS:
                    head += "Retry-After: 1\r\n"
                client.sendall(f"{head}\r\n{body}".encode())
                return
            trust = ssl.create_default_context(cafile=self._api.crt)
            with trust.wrap_socket(traffic.connect(self._api.switch, ADDRESS, PORT), server_hostname=ADDRESS) as server:
                try:
                    self._relay(client, server, generation)
                finally:
                    self._latest_target.pop(client, None)

    def _relay(self, client, server, generation):
        while generation == self._generation:
            readable, _, _ = select.select([client, server], [], [], 0.1)
            for source in readable:
                source.setblocking(False)
                try:
                    data = source.recv(1 << 16)
                except ssl.SSLWantReadError:
                    continue
                finally:
                    source.settimeout(30)
                if not data or generation != self._generation:
                    return
                if source is client and (request := _REQUEST_LINE.match(data)):
                    self._latest_target[client] = request[1].decode()
                    self.targets.append(request[1].decode())
                if self.fault is not Fault.BLACK_HOLE and client not in self._stalled:
                    destination = server if source is client else client
                    destination.sendall(data)
