"""etcd and kube-apiserver on the switch, and a small client."""

import http.client
import json
import shutil
import signal
import ssl
import subprocess
import threading
from pathlib import Path

from nodegate.demo import traffic
from nodegate.demo.netns import wait_for

ROOT = Path(__file__).parents[2]
KUBERNETES = ROOT / ".tools/kubernetes/bin"
ADDRESS = "192.168.50.1"
_USERS = """admin,admin,1,system:masters
agent,system:serviceaccount:kube-system:nodegate-host,2
rotated,system:serviceaccount:kube-system:nodegate-host,2
nobody,nobody,3
"""


class Refused(Exception):
    def __init__(self, status, body):
        super().__init__(f"{status}: {body}")
        self.status = status


def plural(kind):
    return kind.lower().removesuffix("y") + ("ies" if kind.endswith("y") else "s")


def path_of(body, named=True):
    version, metadata = body["apiVersion"], body["metadata"]
    scope = f"/namespaces/{metadata['namespace']}" if metadata.get("namespace") else ""
    return f"/api{'s' * ('/' in version)}/{version}{scope}/{plural(body['kind'])}" + f"/{metadata['name']}" * named


class ApiServer:
    def __init__(self, network):
        self.switch, self.folder = network.switch, network.folder
        self.crt, self.key = self.folder / "api.crt", self.folder / "api.key"
        self.written = set()  # The kinds that have been written, for whoever waits for the agents.
        self._local = threading.local()
        names = f"subjectAltName=IP:{ADDRESS},IP:10.43.0.1"
        request = [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-days",
            "2",
            "-subj",
            "/CN=api",
            "-addext",
        ]
        self.switch.run(*request, names, "-keyout", self.key, "-out", self.crt)
        (self.folder / "users").write_text(_USERS)
        self.admin = self.kubeconfig("admin")
        self._others = []
        self._start_etcd()
        self.start()

    def _start_etcd(self):
        self._etcd = self.spawn("etcd", "--data-dir", self.folder / "etcd", "--unsafe-no-fsync")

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

    def spawn(self, program, *flags):
        with open(self.folder / f"{Path(program).name}.log", "a") as log:
            return self.switch.start(program, *flags, stdout=log, stderr=subprocess.STDOUT)

    def start(self):
        self.process = self.spawn(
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
        wait_for(self._is_ready, "kube-apiserver", 120)

    def start_controller(self, program, *flags):
        common = (f"--kubeconfig={self.admin}", "--leader-elect=false", "--secure-port=0")
        self._others.append(self.spawn(KUBERNETES / program, *common, *flags))

    def _is_ready(self):
        try:
            return self.call("GET", "/readyz", raw=True) and self.call("GET", "/api/v1/namespaces/kube-system")
        except OSError, Refused, http.client.HTTPException:
            return False

    def stop(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        for each in (self.process, self._etcd, *self._others):
            each.kill()
            each.wait()

    def kubeconfig(self, token, port=6443, name=None):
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
        own = ("--kubeconfig", self.admin, "--cache-dir", self.folder / "kubectl")
        return self.switch.run(KUBERNETES / "kubectl", *own, *arguments, **options)

    def _connection(self):
        if getattr(self._local, "process", None) is not self.process:
            link = traffic.connect(self.switch, ADDRESS, 6443, seconds=90)
            link.setsockopt(6, 1, 1)  # TCP_NODELAY
            self._local.connection = http.client.HTTPConnection(ADDRESS)
            self._local.connection.auto_open = False
            self._local.connection.sock = ssl.create_default_context(cafile=self.crt).wrap_socket(
                link, server_hostname=ADDRESS
            )
            self._local.process = self.process
        return self._local.connection

    def call(self, method, path, body=None, form="json", token="admin", raw=False):
        headers = {"Authorization": f"Bearer {token}", "Content-Type": f"application/{form}"}
        for may_be_idle in (True, False):
            try:
                connection = self._connection()
                connection.request(method, path, None if body is None else json.dumps(body).encode(), headers)
                response = connection.getresponse()
                text = response.read()
                break
            except OSError, http.client.HTTPException:
                self._local.process = None
                if not may_be_idle:
                    raise
        if response.status >= 400:
            raise Refused(response.status, text[:600])
        return text if raw else json.loads(text)

    def get(self, body):
        return self.call("GET", path_of(body))

    def create(self, body):
        self.written.add(body["kind"])
        return self.call("POST", path_of(body, named=False), body)

    def put(self, body):
        """Create, or replace."""
        self.written.add(body["kind"])
        try:
            return self.call("PUT", path_of(body), body)
        except Refused as refusal:
            if refusal.status != 404:
                raise
            return self.create(body)

    def patch(self, body, change, part="", form="merge", query="", **options):
        self.written.add(body["kind"])
        return self.call("PATCH", path_of(body) + part + query, change, f"{form}-patch+json", **options)

    def set_status(self, body, status, **options):
        return self.patch(body, {"status": status}, "/status", **options)

    def delete(self, body, grace=0):
        self.written.add(body["kind"])
        return self.call("DELETE", f"{path_of(body)}?gracePeriodSeconds={grace}")

    def events(self, body):
        metadata = body["metadata"]
        path = f"/api/v1/namespaces/{metadata.get('namespace', 'default')}/events"
        return self.call("GET", f"{path}?fieldSelector=involvedObject.name={metadata['name']}")["items"]
