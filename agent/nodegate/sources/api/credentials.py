"""Reads a kubeconfig, or a pod's service account, and prints what it takes to connect.

It runs as a child process, so that the agent does not keep the client library in memory.
"""

import json
import sys
from pathlib import Path
from types import SimpleNamespace


def load(kubeconfig: str) -> dict[str, object]:
    from kubernetes import config

    # The library sets attributes on the object that it is given.
    loaded = SimpleNamespace(api_key={}, ssl_ca_cert="", cert_file="", key_file="", verify_ssl=True)
    if kubeconfig:
        config.load_kube_config(kubeconfig, client_configuration=loaded, persist_config=False)
    else:
        config.load_incluster_config(loaded)
    certificate, key = _read(loaded.cert_file), _read(loaded.key_file)
    return {
        "server": loaded.host,
        "authority": _read(loaded.ssl_ca_cert),
        "identity": f"{certificate}\n{key}".strip(),
        "authorization": next(iter(loaded.api_key.values()), "").strip(),
        "verify": loaded.verify_ssl,
        "server_name": getattr(loaded, "tls_server_name", None),
        "proxy": getattr(loaded, "proxy", None),
    }


def _read(path: str | None) -> str:
    return Path(path).read_text() if path else ""


if __name__ == "__main__":
    try:
        print(json.dumps(load(sys.argv[1])))
    except Exception as error:  # The library raises whatever a malformed file leads it to.
        sys.exit(" ".join(str(error).split()))
