"""What the agent keeps in its run directory, so that a restart changes nothing."""

import contextlib
import fcntl
import logging
from pathlib import Path
from typing import Any

import msgspec

from nodegate.cni import files, removal
from nodegate.model.errors import Problem

log = logging.getLogger(__name__)

FORMAT = 1


class _Record[Value](msgspec.Struct):
    format: int
    value: Value


class Store:
    def __init__(self, run_dir: Path) -> None:
        self._folder = run_dir / removal.STATE
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            self._lock = open(run_dir / removal.LOCK, "a")  # noqa: SIM115
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Problem(f"another agent is already using {run_dir}") from None
        except OSError as error:
            raise Problem(f"cannot use the run directory {run_dir}: {error.strerror}") from error

    def read(self, name: str, shape: Any) -> Any:
        """A missing or damaged record reads as None: what it held is found again from the cluster."""
        path = self._folder / f"{name}.json"
        try:
            return msgspec.json.decode(path.read_bytes(), type=_Record[shape]).value
        except FileNotFoundError:
            return None
        except (OSError, ValueError, msgspec.DecodeError) as error:
            log.warning("%s is damaged, and is ignored: %s", path, error)
            with contextlib.suppress(OSError):
                path.unlink()
            return None

    def write(self, name: str, value: object) -> None:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        files.replace(self._folder / f"{name}.json", msgspec.json.encode(_Record(FORMAT, value)), 0o600, durable=False)

    def try_write(self, name: str, value: object) -> None:
        """An outdated record would mislead the next start, so one that cannot be replaced is removed."""
        try:
            self.write(name, value)
        except OSError as error:
            log.warning("cannot record %s in %s: %s", name, self._folder, error.strerror)
            self.remove(name)

    def remove(self, name: str) -> None:
        with contextlib.suppress(OSError):
            (self._folder / f"{name}.json").unlink()

    def names(self, prefix: str) -> list[str]:
        return [path.stem for path in self._folder.glob(f"{prefix}*.json")]
