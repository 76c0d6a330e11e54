"""Replaces a file in one step."""

import os
from pathlib import Path


def replace(path: Path, data: bytes, mode: int = 0o644, *, durable: bool = True) -> bool:
    """Return whether the file changed. The rename is also what makes containerd reload its configuration."""
    if path.is_file() and path.read_bytes() == data:
        return False
    temporary = path.with_name(f".{path.name}.draft")
    try:
        with open(temporary, "wb") as file:
            os.fchmod(file.fileno(), mode)
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    return True
