"""etcd and kube-apiserver on the switch, and a small client."""

import http.client
import json
import shutil
import signal
import socket
import ssl
import subprocess
import threading
from http import HTTPStatus
from pathlib import Path

from nodegate.demo import traffic
from nodegate.demo.netns import wait_for

ROOT = Path(__file__).parents[2]
KUBERNETES = ROOT / ".tools/kubernetes/bin"
ADDRESS = "192.168.50.1"
PORT = 6443
# Each line is a token, its user, the user's UID and any group.
_USERS = """admin,admin,1,system:masters
agent,system:serviceaccount:kube-system:nodegate-host,2
rotated,system:serviceaccount:kube-system:nodegate-host,2
nobody,nobody,3
"""


class Refused(Exception):
    """The API server answered with an error, whose HTTP code is `status`."""

    def __init__(self, status, body):
        super().__init__(f"{status}: {body}")
        self.status = status


def plural(kind):
    """Return a kind's name in URLs, such as `networkpolicies`."""
    name = kind.lower()
    if name.endswith("y"):
        return name.removesuffix("y") + "ies"
    return name + "s"


def collection_path(body):
    """Return the URL path to which an object of this kind and namespace is posted."""
    version, namespace = body["apiVersion"], body["metadata"].get("namespace")
    root = "/apis" if "/" in version else "/api"
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"{root}/{version}{scope}/{plural(body['kind'])}"


def path_of(body):
    """Return the URL path of the object itself."""
    return f"{collection_path(body)}/{body['metadata']['name']}"


class ApiServer:
    """A running API server, with no controllers. Requests are the administrator's unless a `token` is given.

    A `body` is a Kubernetes object as a dict, such as tests/objects.py makes. Its kind and name choose the URL.
    """

    def __init__(self, network):
        self.switch, self.folder = network.switch, network.folder
        self.crt, self.key = self.folder / "api.crt", self.folder / "api.key"
        self.written = set()  # The kinds that have been written, for `Lab.settle`.
        self._local = threading.local()
        self.admin = self.kubeconfig("admin")
        self._controllers = []
        self._launch()

    def _launch(self):
        self._make_certificate()
        (self.folder / "users").write_text(_USERS)
        self._start_etcd()
        self.start()

    def _make_certificate(self):
        self.switch.run(
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"),
            *("-subj", "/CN=api", "-addext", f"subjectAltName=IP:{ADDRESS},IP:10.43.0.1"),
            *("-keyout", self.key, "-out", self.crt),
        )

    def _start_etcd(self):
        self._etcd = self._spawn("etcd", "--data-dir", self.folder / "etcd", "--unsafe-no-fsync")

    def snapshot_etcd(self):
        """Copy the data while etcd is paused, so that no connection breaks."""
        self._etcd.send_signal(signal.SIGSTOP)
        try:
            shutil.copytree(self.folder / "etcd", self.folder / "etcd-snapshot")
        finally:
            self._etcd.send_signal(signal.SIGCONT)

    def restore_etcd(self):
        """Put the snapshot back, which takes the revision back too. The API server is left as it is."""
        self._etcd.kill()
        self._etcd.wait()
        shutil.rmtree(self.folder / "etcd")
        (self.folder / "etcd-snapshot").rename(self.folder / "etcd")
        self._start_etcd()

    def _spawn(self, program, *flags):
        with open(self.folder / f"{Path(program).name}.log", "a") as log:
            return self.switch.start(program, *flags, stdout=log, stderr=subprocess.STDOUT)

    def start(self):
        """Start kube-apiserver, and return once it is ready."""
        self.process = self._spawn(
            KUBERNETES / "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={ADDRESS}",
            f"--tls-cert-file={self.crt}",
            f"--tls-private-key-file={self.key}",
            f"--token-auth-file={self.folder / 'users'}",
            "--authorization-mode=Node,RBAC",
            f"--service-account-key-file={self.crt}",
            f"--service-account-signing-key-file={self.key}",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.43.0.0/16,fd43::/112",
            "--allow-privileged",
            "--kubelet-preferred-address-types=InternalIP",
            "--feature-gates=WatchList=false",
            "--disable-admission-plugins=TaintNodesByCondition",
        )
        self.wait_ready()

    def wait_ready(self):
        """Return once the server is ready and has made its own namespaces."""
        wait_for(self._is_ready, "kube-apiserver", 120)

    def start_controller(self, program, *flags):
        """Start kube-controller-manager or kube-scheduler. It runs until `close`."""
        common = (f"--kubeconfig={self.admin}", "--leader-elect=false", "--secure-port=0")
        self._controllers.append(self._spawn(KUBERNETES / program, *common, *flags))

    def _is_ready(self):
        try:
            return self.call("GET", "/readyz", raw=True) and self.call("GET", "/api/v1/namespaces/kube-system")
        except OSError, Refused, http.client.HTTPException:
            return False

    def stop(self):
        """Kill kube-apiserver. etcd goes on, so `start` brings everything back."""
        self.process.kill()
        self.process.wait()

    def close(self):
        """End every process for good."""
        for process in (self.process, self._etcd, *self._controllers):
            process.kill()
            process.wait()

    def kubeconfig(self, token, port=PORT, name=None):
        """Write a kubeconfig for one of the tokens in `_USERS`, and return its path."""
        path = self.folder / f"{name or token}-{port}.kubeconfig"
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [
                {
                    "name": "lab",
                    "cluster": {"server": f"https://{ADDRESS}:{port}", "certificate-authority": str(self.crt)},
                }
            ],
            "users": [{"name": "lab", "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        }
        path.write_text(json.dumps(config))
        return path

    def kubectl(self, *arguments, **options):
        """Run kubectl, which must succeed, and return its output."""
        common = ("--kubeconfig", self.admin, "--cache-dir", self.folder / "kubectl")
        return self.switch.run(KUBERNETES / "kubectl", *common, *arguments, **options)

    def _connection(self):
        """Each thread has its own connection, and makes a new one after the server has restarted."""
        if getattr(self._local, "process", None) is not self.process:
            sock = traffic.connect(self.switch, ADDRESS, PORT, seconds=90)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._local.connection = http.client.HTTPConnection(ADDRESS)
            self._local.connection.auto_open = False
            self._local.connection.sock = ssl.create_default_context(cafile=self.crt).wrap_socket(
                sock, server_hostname=ADDRESS
            )
            self._local.process = self.process
        return self._local.connection

    def call(self, method, path, body=None, form="json", token="admin", raw=False):
        """Make any request. Return the decoded JSON, or the bytes if `raw`. Raise `Refused` for an error."""
        headers = {"Authorization": f"Bearer {token}", "Content-Type": f"application/{form}"}
        # The server closes a connection that has been idle, so a failure gets a second try on a new one.
        for is_last_try in (False, True):
            try:
                connection = self._connection()
                connection.request(method, path, None if body is None else json.dumps(body).encode(), headers)
                response = connection.getresponse()
                text = response.read()
                break
            except OSError, http.client.HTTPException:
                self._local.process = None
                if is_last_try:
                    raise
        if response.status >= HTTPStatus.BAD_REQUEST:
            raise Refused(response.status, text[:600])
        return text if raw else json.loads(text)

    def get(self, body):
        """Return the object as the server has it now."""
        return self.call("GET", path_of(body))

    def create(self, body):
        """Create the object, and return it as stored."""
        self.written.add(body["kind"])
        return self.call("POST", collection_path(body), body)

    def put(self, body):
        """Create or replace the object, and return it as stored."""
        self.written.add(body["kind"])
        try:
            return self.call("PUT", path_of(body), body)
        except Refused as refusal:
            if refusal.status != HTTPStatus.NOT_FOUND:
                raise
            return self.create(body)

    def put_spec(self, body):
        """As `put`, for a custom resource, which cannot be replaced without its version."""
        try:
            return self.patch(body, [{"op": "replace", "path": "/spec", "value": body["spec"]}], form="json")
        except Refused as refusal:
            if refusal.status != HTTPStatus.NOT_FOUND:
                raise
            return self.create(body)

    def patch(self, body, change, subresource="", form="merge", query="", **options):
        """Apply a patch, whose `form` is `merge`, `strategic-merge` or `json`. Return the object as stored."""
        self.written.add(body["kind"])
        return self.call("PATCH", path_of(body) + subresource + query, change, f"{form}-patch+json", **options)

    def set_status(self, body, status, **options):
        """Patch the object's status, and return the object as stored."""
        return self.patch(body, {"status": status}, "/status", **options)

    def delete(self, body, grace=0):
        """Delete the object, with a grace period in seconds."""
        self.written.add(body["kind"])
        return self.call("DELETE", f"{path_of(body)}?gracePeriodSeconds={grace}")

    def events(self, body):
        """Return the Events about objects of this name, from every source."""
        metadata = body["metadata"]
        path = f"/api/v1/namespaces/{metadata.get('namespace', 'default')}/events"
        return self.call("GET", f"{path}?fieldSelector=involvedObject.name={metadata['name']}")["items"]
