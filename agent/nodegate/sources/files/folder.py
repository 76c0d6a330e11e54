"""The objects of a folder of manifests, and which file defines each."""

import os
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from nodegate.model import kinds, names
from nodegate.model.cluster import Cluster
from nodegate.model.errors import Problem
from nodegate.model.objects import Namespace, Pod

from .documents import SUFFIXES, read_file
from .entries import Entry


class EntryId(NamedTuple):
    kind: kinds.Kind
    key: str
    is_template: bool = False  # A workload and a pod may have the same name.


def walk(root: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Yield each folder with its manifests. Hidden names are editors' files, or a ConfigMap volume's inner copy."""

    def refuse(error: OSError) -> None:
        raise Problem(f"{error.filename}: {error.strerror}")

    if root.is_file():
        yield root.parent, [root]
        return
    visited = set()  # Symbolic links may lead in a circle.
    for folder, subfolders, files in os.walk(root, onerror=refuse, followlinks=True):
        visited.add(os.path.realpath(folder))
        visible = [name for name in sorted(subfolders) if not name.startswith(".")]
        subfolders[:] = [name for name in visible if os.path.realpath(Path(folder, name)) not in visited]
        yield Path(folder), [Path(folder, name) for name in sorted(files) if is_manifest(name)]


def is_manifest(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not name.startswith(".")


class Folder:
    """Two different definitions of one policy *conflict*, and are an error. Of any other object, the last one wins."""

    def __init__(self) -> None:
        self._by_file: dict[Path, dict[EntryId, Entry]] = {}
        self._definitions: dict[EntryId, dict[Path, Entry]] = {}

    def replace(self, path: Path, entries: Iterable[Entry]) -> set[EntryId]:
        """Take a file's new contents, and return what it defines or defined."""
        new: dict[EntryId, Entry] = {}
        for entry in entries:
            entry_id = EntryId(entry.kind, entry.found.key, entry.is_template)
            if entry_id in new and _is_conflict(new[entry_id], entry):
                raise Problem(_describe_conflict(path, new[entry_id], path, entry))
            new[entry_id] = entry
        old = self._by_file.pop(path, {})
        for entry_id in old:
            del self._definitions[entry_id][path]
            if not self._definitions[entry_id]:
                del self._definitions[entry_id]
        for entry_id, entry in new.items():
            self._definitions.setdefault(entry_id, {})[path] = entry
        if new:
            self._by_file[path] = new
        return old.keys() | new.keys()

    def get(self, entry_id: EntryId) -> Entry | None:
        """Of two definitions, the file whose name sorts last wins, as with `kubectl apply`."""
        by_path = self._definitions.get(entry_id)
        return by_path[max(by_path)] if by_path else None

    def conflicts(self, entry_id: EntryId) -> list[str]:
        """Describe each conflict between two files."""
        definitions = sorted(self._definitions.get(entry_id, {}).items())
        return [
            _describe_conflict(first_path, first, second_path, second)
            for (first_path, first), (second_path, second) in pairwise(definitions)
            if _is_conflict(first, second)
        ]


def _is_conflict(first: Entry, second: Entry) -> bool:
    return first.kind is kinds.POLICY and first.found != second.found


def _describe_conflict(first_path: Path, first: Entry, second_path: Path, second: Entry) -> str:
    return (
        f"{second_path}:{second.line}: {second.kind.name} {second.found.key} "
        f"is also defined, differently, at {first_path}:{first.line}"
    )


def implied_namespace(name: str) -> Namespace:
    return Namespace(key=name, labels={names.NAMESPACE_NAME: name})


def load_cluster(root: Path) -> Cluster:
    """Read everything once. A workload stands for its pods, unless the files hold those too."""
    cluster = Cluster()
    entries = sorted(_read_all(root), key=lambda entry: (entry.is_template, entry.found.key))
    has_real_pods: set[str] = set()  # It is complete before the first template, because those sort last.
    for entry in entries:
        if isinstance(entry.found, Pod):
            pod = entry.found
            keys = {pod.key, f"{pod.namespace}/{pod.controller or pod.name}"}  # Its own, and its workload's.
            if not entry.is_template:
                has_real_pods |= keys
            elif keys & has_real_pods:
                continue
        cluster.apply(entry.kind, entry.found.key, entry.found)
    for name in cluster.pods_in.groups.keys() - cluster.namespaces.keys():
        cluster.apply(kinds.NAMESPACE, name, implied_namespace(name))
    return cluster


def _read_all(root: Path) -> list[Entry]:
    folder = Folder()
    entry_ids: set[EntryId] = set()
    for _, paths in walk(root):
        for path in paths:
            entry_ids |= folder.replace(path, read_file(path))
    if not entry_ids:
        raise Problem(f"{root}: no Kubernetes object found in a file named *.yaml, *.yml or *.json")
    entries = []
    for entry_id in entry_ids:
        if conflicts := folder.conflicts(entry_id):
            raise Problem(conflicts[0])
        if entry := folder.get(entry_id):
            entries.append(entry)
    return entries
