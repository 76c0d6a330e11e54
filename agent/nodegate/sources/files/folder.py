"""The objects of a folder of manifests. A file that cannot be read keeps its last good objects."""

import os
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

from nodegate.model import kinds, names
from nodegate.model.cluster import Cluster
from nodegate.model.errors import Problem
from nodegate.model.objects import Namespace

from .documents import SUFFIXES, Entry, read_file

Key = tuple[kinds.Kind, str]


def walk(root: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Yield each folder with its manifests. Hidden names are editors' files, or a ConfigMap volume's inner copy."""

    def refuse(error: OSError) -> None:
        raise Problem(f"{error.filename}: {error.strerror}")

    if root.is_file():
        yield root.parent, [root]
        return
    visited = set()
    for folder, subfolders, files in os.walk(root, onerror=refuse, followlinks=True):
        visited.add(os.path.realpath(folder))
        subfolders[:] = sorted(
            each for each in subfolders if each[0] != "." and os.path.realpath(Path(folder, each)) not in visited
        )
        yield Path(folder), [Path(folder, each) for each in sorted(files) if is_manifest(each)]


def is_manifest(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not name.startswith(".")


class Folder:
    def __init__(self) -> None:
        self.files: dict[Path, dict[Key, Entry]] = {}
        self._definitions: dict[Key, dict[Path, Entry]] = {}

    def replace(self, path: Path, entries: Iterable[Entry]) -> set[Key]:
        """Take a file's new contents, and return the keys that it defines or defined."""
        new: dict[Key, Entry] = {}
        for each in entries:
            key = each.kind, each.found.key + ("/template" if each.is_template else "")
            if key in new and _clash(new[key], each):
                raise Problem(f"{path}:{each.line}: {_twice(each, path, new[key])}")
            new[key] = each
        old = self.files.pop(path, {})
        for key in old:
            del self._definitions[key][path]
            if not self._definitions[key]:
                del self._definitions[key]
        for key, each in new.items():
            self._definitions.setdefault(key, {})[path] = each
        if new:
            self.files[path] = new
        return old.keys() | new.keys()

    def get(self, key: Key) -> Entry | None:
        """Of two definitions, the file whose name sorts last wins, as with `kubectl apply`."""
        found = self._definitions.get(key)
        return found[max(found)] if found else None

    def clashes(self, keys: Iterable[Key]) -> Iterator[str]:
        for key in keys:
            for (first, one), (path, other) in pairwise(sorted(self._definitions.get(key, {}).items())):
                if _clash(one, other):
                    yield f"{path}:{other.line}: {_twice(other, first, one)}"


def _clash(one: Entry, other: Entry) -> bool:
    return one.kind is kinds.POLICY and one.found != other.found


def _twice(entry: Entry, first_path: Path, first: Entry) -> str:
    return f"{entry.kind.name} {entry.found.key} is also defined, differently, at {first_path}:{first.line}"


def implied_namespace(name: str) -> Namespace:
    return Namespace(key=name, labels={names.NAMESPACE_NAME: name})


def load_cluster(root: Path) -> Cluster:
    """Read everything once. A workload stands for its pods, unless the files hold those too."""
    folder, cluster = Folder(), Cluster()
    keys = {key for _, files in walk(root) for path in files for key in folder.replace(path, read_file(path))}
    if not keys:
        raise Problem(f"{root}: no Kubernetes object found in a file named *.yaml, *.yml or *.json")
    if clash := next(folder.clashes(keys), None):
        raise Problem(clash)
    entries = sorted(filter(None, map(folder.get, keys)), key=lambda each: (each.is_template, each.found.key))
    running = set()
    for each in entries:
        workload = f"{each.found.namespace}/{getattr(each.found, 'controller', '') or each.found.name}"
        if each.kind is kinds.POD and not each.is_template:
            running |= {workload, each.found.key}
        if not (each.is_template and running & {workload, each.found.key}):
            cluster.apply(each.kind, each.found.key, each.found)
    for name in cluster.pods_in.groups.keys() - cluster.namespaces.keys():
        cluster.apply(kinds.NAMESPACE, name, implied_namespace(name))
    return cluster
