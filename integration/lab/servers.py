"""The demo's servers, which tests also stop and ask what they have heard."""

from nodegate.demo.traffic import Servers


class LabServers(Servers):
    def heard_with(self, payload):
        """Return the datagrams with exactly this payload that any server has received."""
        return [datagram for datagram in self.heard if datagram.payload == payload]

    def stop(self, netns):
        """Stop the servers in one network namespace, and close their connections."""
        with self._lock:
            for sock, home in list(self._netns_of.items()):
                if home is netns:
                    self._drop(sock)

    def close(self):
        """Stop all servers, and their thread."""
        with self._lock:
            self._closed = True
            for sock in list(self._netns_of):
                self._drop(sock)
