"""collect.py ROOT LIST...: copies the files that the lists name from this Debian system into ROOT, an image's root.

Each line of a list is an absolute path, and may hold wildcards. A folder stands for all that is in it. A line that
starts with `!` leaves out what it matches. `{stdlib}` is the folder of Python's standard library.

With each file come the symbolic links that lead to it, and the shared libraries that it loads. With each Debian package
that has a file in ROOT come its copyright file, and its entry in dpkg's status file, which image scanners read.
"""

import functools
import glob
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

_DPKG_STATUS = Path("/var/lib/dpkg/status")
_EMPTY_FOLDERS = {"dev": 0o755, "proc": 0o555, "root": 0o700, "run": 0o755, "sys": 0o555, "tmp": 0o1777}


class Root:
    """A folder that is being filled with copies of this system's files, each at its own path."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files: set[Path] = set()  # Regular files, by their real paths in this system.
        self._real_paths = {Path("/"): Path("/")}  # For each path that has been added.

    def place_of(self, path: Path) -> Path:
        return self.folder / path.relative_to("/")

    def add(self, path: Path) -> Path:
        """Copy the file, or the folder without its contents, and every link on the way to it. Return its real path."""
        if path not in self._real_paths:
            real_parent = self.add(path.parent)
            direct = real_parent.parent if path.name == ".." else real_parent / path.name
            self._real_paths[path] = self._copy(path) if direct == path else self.add(direct)
        return self._real_paths[path]

    def _copy(self, path: Path) -> Path:
        """Copy what is at a path whose folder is a real one. Return the real path, which differs for a link."""
        if path.is_dir(follow_symlinks=False):
            self.place_of(path).mkdir(exist_ok=True)
            return path
        shutil.copy2(path, self.place_of(path), follow_symlinks=False)
        if path.is_symlink():
            return self.add(path.parent / path.readlink())
        self.files.add(path)
        return path


def listed_paths(lists: list[str]) -> Iterator[Path]:
    text = "\n".join(Path(name).read_text() for name in lists).replace("{stdlib}", sysconfig.get_path("stdlib"))
    lines = text.splitlines()
    patterns = [line.removeprefix("!") for line in lines if line.startswith("!")]
    left_out = [re.compile(glob.translate(pattern, recursive=True, include_hidden=True)) for pattern in patterns]

    def with_contents(path: Path) -> Iterator[Path]:
        is_dangling_link = not path.exists()
        if is_dangling_link or any(pattern.match(str(path)) for pattern in left_out):
            return
        yield path
        if path.is_dir(follow_symlinks=False):
            for child in path.iterdir():
                yield from with_contents(child)

    for line in lines:
        if not line or line.startswith(("#", "!")):
            continue
        matches = glob.glob(line)
        if not matches:
            sys.exit(f"Nothing matches {line}")
        for match in matches:
            yield from with_contents(Path(match))


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def libraries_of(programs: list[Path]) -> set[Path]:
    """All that the dynamic loader would load for them, and the loader itself."""
    # ldd's exit code says nothing useful: it is 1 for a static program, and 0 when a library is missing.
    listing = subprocess.run(["ldd", *programs], stdout=subprocess.PIPE, text=True).stdout
    if missing := set(re.findall(r"(\S+) => not found", listing)):
        sys.exit(f"These libraries are needed, but not installed: {' '.join(sorted(missing))}")
    return {Path(library) for library in re.findall(r"\s(/\S+) \(0x", listing)}


def debian_packages() -> dict[Path, str]:
    """For each file that dpkg installed, by its real path, the package's name."""
    packages = {}
    real_folder = functools.cache(Path.resolve)
    for file_list in _DPKG_STATUS.with_name("info").glob("*.list"):
        name = file_list.stem.partition(":")[0]  # Some have the architecture after a colon.
        for path in map(Path, file_list.read_text().splitlines()):
            packages[real_folder(path.parent) / path.name] = name
    return packages


def record_packages(root: Root, names: set[str]) -> None:
    for name in names:
        root.add(Path("/usr/share/doc", name, "copyright"))
    first_lines = tuple(f"Package: {name}\n" for name in names)
    entries = [entry for entry in _DPKG_STATUS.read_text().split("\n\n") if entry.startswith(first_lines)]
    root.add(_DPKG_STATUS.parent)
    root.place_of(_DPKG_STATUS).write_text("".join(f"{entry}\n\n" for entry in entries))


def main(folder: str, *lists: str) -> None:
    root = Root(Path(folder))
    root.folder.mkdir()
    for name, mode in _EMPTY_FOLDERS.items():
        (root.folder / name).mkdir()
        (root.folder / name).chmod(mode)
    root.add(Path("/var/run"))
    for path in listed_paths(list(lists)):
        root.add(path)
    for library in libraries_of([path for path in root.files if is_elf(path)]):
        root.add(library)

    packages = debian_packages()
    record_packages(root, {packages[path] for path in root.files if path in packages})
    # Debian strips its own programs. Wheels often come with their debugging symbols.
    unstripped = [root.place_of(path) for path in root.files if path not in packages and is_elf(path)]
    subprocess.run(["strip", "--strip-unneeded", *unstripped], check=True)
    subprocess.run(["ldconfig", "-r", root.folder], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
