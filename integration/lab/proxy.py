"""A proxy in front of the real API server that can refuse, or swallow, what passes."""

import contextlib
import json
import select
import socket
import ssl
import threading

from nodegate.sandbox import traffic

from .apiserver import ADDRESS


class FaultyProxy:
    """`fault` is None, an HTTP status, or "hole" for a connection that stays open and silent."""

    def __init__(self, api, port):
        self.fault, self.requests = None, 0
        self._api, self._generation = api, 0
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._context.load_cert_chain(api.crt, api.key)
        self._listener = api.switch.socket(socket.AF_INET, socket.SOCK_STREAM)
        self._listener.bind((ADDRESS, port))
        self._listener.listen(128)
        threading.Thread(target=self._accept, daemon=True).start()

    def set(self, fault):
        """Open connections end, unless they are to be swallowed."""
        self.fault, self.requests = fault, 0
        self._generation += fault != "hole"

    def close(self):
        self.set(None)
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, plain):
        generation = self._generation
        with contextlib.suppress(OSError), self._context.wrap_socket(plain, server_side=True) as near:
            self.requests += 1
            if isinstance(status := self.fault, int):
                near.recv(1 << 20)
                body = json.dumps({"kind": "Status", "code": status, "message": "injected"})
                head = f"HTTP/1.1 {status} No\r\nConnection: close\r\nContent-Length: {len(body)}\r\n"
                near.sendall((head + "Retry-After: 1\r\n" * (status == 429) + f"\r\n{body}").encode())
                return
            trust = ssl.create_default_context(cafile=self._api.crt)
            with trust.wrap_socket(traffic.connect(self._api.switch, ADDRESS, 6443), server_hostname=ADDRESS) as far:
                self._relay(near, far, generation)

    def _relay(self, near, far, generation):
        while generation == self._generation:
            for source in select.select([near, far], [], [], 0.1)[0]:
                source.setblocking(False)
                try:
                    data = source.recv(1 << 16)
                except ssl.SSLWantReadError:
                    continue
                finally:
                    source.settimeout(30)
                if not data or generation != self._generation:
                    return
                if self.fault != "hole":
                    (far if source is near else near).sendall(data)
