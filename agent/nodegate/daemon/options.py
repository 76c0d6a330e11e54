"""The agent's settings that only the running process needs."""

from dataclasses import dataclass
from pathlib import Path

from nodegate.cni.removal import Folders


@dataclass(frozen=True)
class Options:
    run_dir: Path
    kubeconfig: str
    manifests: Path | None
    cni_conf_dir: Path | None
    cni_bin_dir: Path | None
    lib_dir: Path | None
    cni_cache_dir: Path
    lease_namespace: str
    http_host: str
    http_port: int
    flush_guard: str
    host_root: Path
    unknown_variables: tuple[str, ...] = ()  # A sentence about each.

    @property
    def folders(self) -> Folders:
        return Folders(self.run_dir, self.cni_conf_dir, self.cni_bin_dir, self.lib_dir)

    @property
    def paths_by_flag(self) -> dict[str, str]:
        """Those that were given, of the paths that `nodegate doctor` needs too."""
        paths: dict[str, Path | str | None] = {
            "kubeconfig": self.kubeconfig,
            "cni-conf-dir": self.cni_conf_dir,
            "cni-bin-dir": self.cni_bin_dir,
            "lib-dir": self.lib_dir,
        }
        return {flag: str(Path(path).absolute()) for flag, path in paths.items() if path}
