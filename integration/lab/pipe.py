"""Carries many TCP connections over one byte stream, such as an emulated machine's serial port."""

import contextlib
import enum
import itertools
import socket
import struct
import threading

_HEADER = struct.Struct("!BII")  # The kind of frame, the connection's number, the length of what follows.
_LARGEST_PAYLOAD = 1 << 15


class _Frame(enum.IntEnum):
    OPEN = 0
    DATA = 1
    CLOSE = 2


class Pipe:
    """One end calls `carry` for each connection. The other end has `connect`, which makes that connection's twin."""

    def __init__(self, descriptor, connect=None):
        self._connect = connect
        self._reader = open(descriptor, "rb", closefd=False)  # noqa: SIM115
        self._writer = open(descriptor, "wb", closefd=False)  # noqa: SIM115
        self._write_lock = threading.Lock()
        self._numbers = itertools.count()
        self._connections = {}
        threading.Thread(target=self._read_frames, daemon=True).start()

    def carry(self, connection):
        number = next(self._numbers)
        self._connections[number] = connection  # Before the other end can answer.
        self._send(_Frame.OPEN, number)
        self._start_forwarding(number, connection)

    def _start_forwarding(self, number, connection):
        connection.settimeout(None)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=self._forward, args=(number, connection), daemon=True).start()

    def _forward(self, number, connection):
        with connection, contextlib.suppress(OSError):
            while data := connection.recv(_LARGEST_PAYLOAD):
                self._send(_Frame.DATA, number, data)
        del self._connections[number]
        self._send(_Frame.CLOSE, number)

    def _send(self, kind, number, payload=b""):
        with self._write_lock:
            self._writer.write(_HEADER.pack(kind, number, len(payload)) + payload)
            self._writer.flush()

    def _read_frames(self):
        while header := self._reader.read(_HEADER.size):
            kind, number, length = _HEADER.unpack(header)
            payload = self._reader.read(length)
            if kind == _Frame.OPEN:
                self._open(number)
            elif connection := self._connections.get(number):
                with contextlib.suppress(OSError):  # It has just ended, which `_forward` reports.
                    if kind == _Frame.DATA:
                        connection.sendall(payload)
                    else:
                        connection.shutdown(socket.SHUT_RDWR)

    def _open(self, number):
        try:
            self._connections[number] = connection = self._connect()
        except OSError:
            self._send(_Frame.CLOSE, number)
        else:
            self._start_forwarding(number, connection)
