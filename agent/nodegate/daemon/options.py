"""The agent's settings that only the running process needs."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    run_dir: Path
    kubeconfig: str
    manifests: Path | None
    cni_conf_dir: Path | None
    cni_bin_dir: Path | None
    cni_cache_dir: Path
    lease_namespace: str
    http_host: str
    http_port: int
    flush_guard: str
    host_root: Path
