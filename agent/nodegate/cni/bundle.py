"""Puts the plugin on a host that may have no Python.

A *bundle* is a folder with an interpreter, its dynamic loader, and the modules and shared libraries that the plugin
and the removal load. Two shell scripts beside the other CNI plugins, the *launchers*, run those from the bundle.
"""

import functools
import hashlib
import json
import os
import py_compile
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import nodegate
import nodegate_dataplane

from . import chaining, files, removal

_PYTHON_LIB = f"lib/python{sys.version_info.major}.{sys.version_info.minor}"
_EXECUTABLE = 0o755
# Asks a bare interpreter what the plugin and the removal really load.
_PROBE = """
import sys
sys.path += sys.argv[1:]
if sys.version_info >= (3, 15):  # Its standard library imports some modules only when they are first used.
    sys.set_lazy_imports_filter(lambda *_: False)
import nodegate.cni.removal, encodings.utf_8, encodings.ascii, encodings.latin_1, json, runpy
modules = {name: module.__file__ for name, module in sys.modules.items() if getattr(module, "__file__", None)}
mapped = {line.split(None, 5)[-1].strip() for line in open("/proc/self/maps")}
print(json.dumps([modules, sorted(path for path in mapped if path.startswith("/") and ".so" in path)]))
"""


type _Contents = dict[str, Path]  # For each file of a bundle, the file that it is copied or compiled from.


def install(folders: removal.Folders) -> None:
    """Put the plugin and the removal among the CNI plugins."""
    assert folders.cni_bin
    bundle = _install_removal(folders.cni_bin, folders)
    plugin = f'"$d"/{_PYTHON_LIB}/nodegate/cni/plugin.pyc'
    script = _launcher(bundle, plugin, str(folders.cni_bin / removal.UNCHAIN))
    files.replace(folders.cni_bin / chaining.PLUGIN, script, _EXECUTABLE)
    _remove_old_bundles(bundle)


def install_spare_removal(folders: removal.Folders) -> None:
    """Put the removal into the lib directory."""
    assert folders.lib
    _remove_old_bundles(_install_removal(folders.lib, folders))


def _install_removal(destination: Path, folders: removal.Folders) -> Path:
    """Return the bundle. Each version has its own."""
    contents = _list_contents()
    bundle = destination / removal.BUNDLES / _digest(contents)
    if not bundle.exists():
        _build(contents, bundle)
    os.utime(bundle)  # The times say which bundle was in use last.
    script = _launcher(bundle, "-m nodegate.cni.removal", *folders.as_arguments)
    files.replace(destination / removal.UNCHAIN, script, _EXECUTABLE)
    return bundle


def _remove_old_bundles(bundle: Path) -> None:
    """The one before stays, for the requests that are still using it."""
    older = [folder for folder in bundle.parent.iterdir() if folder != bundle]
    older.sort(key=lambda folder: folder.stat().st_mtime)
    for folder in older[:-1]:
        shutil.rmtree(folder)


@functools.cache
def _list_contents() -> _Contents:
    interpreter = Path(sys.executable).resolve()
    import_roots = [str(Path(package.__path__[0]).parent) for package in (nodegate, nodegate_dataplane)]
    command = [str(interpreter), "-I", "-S", "-B", "-c", _PROBE, *import_roots]
    modules, shared_objects = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    contents = {"bin/python": interpreter}
    for name, source in modules.items():
        if name != "os.path":  # Another name for posixpath.
            contents[_place_of_module(name, Path(source))] = Path(source)
    for shared_object in shared_objects:
        if shared_object not in modules.values():
            library = Path(shared_object)
            contents |= dict.fromkeys(_places_of_library(library), library)
    return contents


def _place_of_module(name: str, source: Path) -> str:
    if source.suffix == ".so":
        return f"{_PYTHON_LIB}/lib-dynload/{source.name}"
    place = f"{_PYTHON_LIB}/{name.replace('.', '/')}"
    return f"{place}/__init__.pyc" if source.stem == "__init__" else f"{place}.pyc"


def _places_of_library(library: Path) -> list[str]:
    if library.name.startswith("ld-"):
        return ["bin/loader"]
    # The loader asks for a library by one of its shorter names, which are symbolic links.
    stem = library.name.partition(".so")[0]
    candidates = [library, *library.parent.glob(f"{stem}.so.*")]
    return [f"lib/{candidate.name}" for candidate in candidates if candidate.resolve() == library]


def _digest(contents: _Contents) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for name, source in sorted(contents.items()):
        with open(source, "rb") as file:
            digest.update(name.encode() + hashlib.file_digest(file, "blake2b").digest())
    return digest.hexdigest()


def _build(contents: _Contents, bundle: Path) -> None:
    """The bundle gets its name only once every file is on the disk."""
    draft = bundle.with_name("draft")
    shutil.rmtree(draft, ignore_errors=True)
    (draft / _PYTHON_LIB / "lib-dynload").mkdir(parents=True)
    for name, source in contents.items():
        target = draft / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".pyc"):
            py_compile.compile(str(source), str(target), doraise=True)
        else:
            shutil.copy(source, target)
        with open(target, "rb") as written:
            os.fsync(written.fileno())
    draft.rename(bundle)


def _launcher(bundle: Path, program: str, *arguments: str) -> bytes:
    """In the script, and in `program`, $d is the bundle. It is found from the script's own path."""
    place = f'"${{0%/*}}"/{removal.BUNDLES}/{bundle.name}'
    command = f'"$d"/bin/loader --library-path "$d"/lib "$d"/bin/python -I -S {program}'
    return f"#!/bin/sh\nd={place}; exec {command} {shlex.join(arguments)}\n".encode()
