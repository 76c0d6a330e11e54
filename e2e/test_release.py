"""A release's files, and publishing to a real registry with TLS and a password.

The images here are a few bytes each: pushing the real ones would show nothing more, and take a minute.
"""

import base64
import hashlib
import io
import json
import os
import shutil
import socket
import ssl
import subprocess
import tarfile
import urllib.request
import zipfile
from types import SimpleNamespace

import pytest
import yaml

from integration.lab.apiserver import KUBERNETES, ROOT
from integration.lab.cluster import eventually
from nodegate import __version__
from nodegate.demo.isolation import scratch_folder

HELM = ROOT / ".tools/helm/bin/helm"
ADDRESS, PORT = "127.0.0.1", 5443
REPOSITORY = f"{ADDRESS}:{PORT}/team/nodegate"
USER, PASSWORD = "publisher", "secret"
_PASSWORD_BCRYPT = "$2b$04$abcdefghijklmnopqrstuu2r9OfJnfCsdneAXAGHnS4UpFFP8WIrW"
VARIANTS = ("nodegate", "nodegate-fast-path", "nodegate-klipper")


def output_of(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def images_in(manifests):
    pods = [body["spec"].get("template") for body in yaml.safe_load_all(manifests) if body and "spec" in body]
    return {container["image"] for pod in pods if pod for container in pod["spec"]["containers"]}


def tar_of(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def write_image(path, architecture, version=__version__):
    layer = tar_of({"name": f"{path.stem} {architecture}".encode()})
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
    labels = {"name": path.stem}
    config = {"architecture": architecture, "os": "linux", "rootfs": rootfs, "config": {"Labels": labels}}
    manifest = [{"Config": "config.json", "RepoTags": [f"localhost/{path.stem}:{version}"], "Layers": ["layer.tar"]}]
    documents = {"config.json": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(tar_of(documents | {"layer.tar": layer}))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    output_of(ROOT / "scripts/release/build-files.sh", folder, env=os.environ | {"REPOSITORY": REPOSITORY})
    return folder / "files"


@pytest.fixture
def dist(files, tmp_path):
    folder = tmp_path / "dist"
    shutil.copytree(files, folder / "files")
    for architecture in ("amd64", "arm64"):
        for name in VARIANTS:
            write_image(folder / "images" / architecture / f"{name}.tar", architecture)
    return folder


@pytest.fixture
def registry(tmp_path):
    """An empty registry. `get` reads its API, and `environment` makes a program trust it."""
    scratch_folder()  # It raises unless the loopback interface is a throwaway one.
    certificate, key, users = tmp_path / "crt", tmp_path / "key", tmp_path / "users"
    output_of(
        *("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=registry"),
        *("-addext", f"subjectAltName=IP:{ADDRESS}", "-keyout", key, "-out", certificate),
    )
    users.write_text(f"{USER}:{_PASSWORD_BCRYPT}\n")
    settings = {
        "version": "0.1",
        "storage": {"inmemory": {}},
        "auth": {"htpasswd": {"realm": "test", "path": str(users)}},
        "http": {"addr": f"{ADDRESS}:{PORT}", "tls": {"certificate": str(certificate), "key": str(key)}},
    }
    (tmp_path / "registry.yaml").write_text(yaml.safe_dump(settings))

    def get(path):
        headers = {
            "Authorization": "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode(),
            "Accept": "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json",
        }
        request = urllib.request.Request(f"https://{ADDRESS}:{PORT}/v2/{path}", headers=headers)
        with urllib.request.urlopen(request, context=ssl.create_default_context(cafile=certificate)) as response:
            return json.load(response)

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex((ADDRESS, PORT)) == 0

    with (tmp_path / "registry.log").open("w") as log:
        server = subprocess.Popen(["docker-registry", "serve", tmp_path / "registry.yaml"], stdout=log, stderr=log)
    try:
        eventually(is_listening)
        environment = os.environ | {"SSL_CERT_FILE": str(certificate), "HOME": str(tmp_path / "home")}
        yield SimpleNamespace(get=get, environment=environment)
    finally:
        server.kill()
        server.wait()


def publish(dist, registry, **changes):
    variables = {"REPOSITORY": REPOSITORY, "REGISTRY_USER": USER, "REGISTRY_PASSWORD": PASSWORD} | changes
    command = (ROOT / "scripts/release/publish.sh", dist)
    return subprocess.run(command, env=registry.environment | variables, capture_output=True, text=True)


@pytest.mark.parametrize("folder", ["k3s", "standard"])
def test_a_single_manifest_is_its_kustomize_folder_with_the_published_image(files, folder):
    published = (files / f"nodegate-{folder}.yaml").read_text()
    local = output_of(KUBERNETES / "kubectl", "kustomize", ROOT / "deploy" / folder)
    assert images_in(published) == {f"{REPOSITORY}:{__version__}"}
    assert published.replace(f"{REPOSITORY}:", "localhost/nodegate:") == local


def test_the_wheel_has_this_version_and_every_file_has_its_checksum(files):
    with zipfile.ZipFile(files / f"nodegate-{__version__}-py3-none-any.whl") as wheel:
        assert "nodegate/cli/main.py" in wheel.namelist()
    checked = output_of("sha256sum", "--check", "SHA256SUMS", cwd=files).splitlines()
    assert sorted(checked) == sorted(f"{path.name}: OK" for path in files.iterdir() if path.name != "SHA256SUMS")


def test_the_published_chart_names_published_images_for_both_architectures(dist, registry, tmp_path):
    done = publish(dist, registry)
    assert done.returncode == 0, done.stderr
    for name in VARIANTS:
        found = []
        for entry in registry.get(f"team/{name}/manifests/{__version__}")["manifests"]:
            manifest = registry.get(f"team/{name}/manifests/{entry['digest']}")
            config = registry.get(f"team/{name}/blobs/{manifest['config']['digest']}")
            found.append((entry["platform"]["architecture"], config["architecture"], config["config"]["Labels"]))
        assert found == [("amd64", "amd64", {"name": name}), ("arm64", "arm64", {"name": name})]

    chart = (f"oci://{REPOSITORY}/charts/nodegate", "--version", __version__)
    anonymous = subprocess.run([HELM, "show", "chart", *chart], env=registry.environment, capture_output=True)
    assert anonymous.returncode != 0, "publishing left its credentials behind"
    output_of(HELM, "pull", *chart, "--username", USER, "--password", PASSWORD, cwd=tmp_path, env=registry.environment)
    template = (HELM, "template", "nodegate", tmp_path / f"nodegate-{__version__}.tgz", "--namespace", "kube-system")
    assert images_in(output_of(*template)) == {f"{REPOSITORY}:{__version__}"}
    assert f"{REPOSITORY}-fast-path:{__version__}" in images_in(output_of(*template, "--set", "fastPath=true"))


def test_nothing_is_published_from_an_incomplete_or_mixed_up_release(dist, registry):
    def assert_refused(reason, **changes):
        done = publish(dist, registry, **changes)
        assert done.returncode != 0
        assert reason in done.stderr
        assert registry.get("_catalog")["repositories"] == []

    assert_refused("invalid username/password", REGISTRY_PASSWORD="wrong")
    assert_refused("the chart names another image", REPOSITORY=f"{REPOSITORY}-other")
    last_image = dist / "images/arm64/nodegate-klipper.tar"
    write_image(last_image, "amd64")
    assert_refused("is not for arm64")
    write_image(last_image, "arm64", version="0.0.0")
    assert_refused(f"is not nodegate-klipper {__version__}")
    last_image.unlink()
    assert_refused("is missing")
