"""Puts the plugin on a host that may have no Python: an interpreter, its libraries, and two launchers."""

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

_LIBRARY = f"lib/python{sys.version_info.major}.{sys.version_info.minor}"
# Asks a bare interpreter what the plugin and the removal really load.
_PROBE = """
import sys
sys.path += sys.argv[1:]
if sys.version_info >= (3, 15):  # Its standard library imports some modules only when they are first used.
    sys.set_lazy_imports_filter(lambda *_: False)
import nodegate.cni.removal, encodings.utf_8, encodings.ascii, encodings.latin_1, json, runpy
modules = {name: each.__file__ for name, each in sys.modules.items() if getattr(each, "__file__", None)}
mapped = {line.split(None, 5)[-1].strip() for line in open("/proc/self/maps")}
print(json.dumps([modules, sorted(each for each in mapped if each.startswith("/") and ".so" in each)]))
"""


def _contents() -> dict[str, Path]:
    interpreter = Path(sys.executable).resolve()
    roots = (str(Path(each.__path__[0]).parent) for each in (nodegate, nodegate_dataplane))
    probe = subprocess.run([interpreter, "-I", "-S", "-B", "-c", _PROBE, *roots], capture_output=True, check=True)
    modules, libraries = json.loads(probe.stdout)
    contents = {"bin/python": interpreter}
    for name, source in modules.items():
        path = Path(source)
        if path.suffix == ".so":
            contents[f"{_LIBRARY}/lib-dynload/{path.name}"] = path
        elif name != "os.path":
            contents[f"{_LIBRARY}/{name.replace('.', '/')}{'/__init__' * (path.stem == '__init__')}.pyc"] = path
    for library in (Path(each) for each in libraries if each not in modules.values()):
        if library.name.startswith("ld-"):
            contents["bin/loader"] = library
        else:
            # The loader asks for a library by one of its shorter names.
            aliases = library.parent.glob(f"{library.name.partition('.so')[0]}.so.*")
            contents |= {f"lib/{each.name}": library for each in (library, *aliases) if each.resolve() == library}
    return contents


def _build(contents: dict[str, Path], target: Path) -> None:
    draft = target.with_name("draft")
    shutil.rmtree(draft, ignore_errors=True)
    (draft / _LIBRARY / "lib-dynload").mkdir(parents=True)
    for name, source in contents.items():
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".pyc"):
            py_compile.compile(str(source), str(draft / name), doraise=True)
        else:
            shutil.copy(source, draft / name)
        with open(draft / name, "rb") as written:
            os.fsync(written.fileno())
    draft.rename(target)


def _launcher(bundle: Path, program: str, *arguments: object) -> bytes:
    place = f'"${{0%/*}}"/{removal.BUNDLES}/{bundle.name}'
    command = f'"$d"/bin/loader --library-path "$d"/lib "$d"/bin/python -I -S {program}'
    return f"#!/bin/sh\nd={place}; exec {command} {shlex.join(map(str, arguments))}\n".encode()


def install(bin_dir: Path, conf_dir: Path, run_dir: Path) -> None:
    """Each version has its own folder, and the one before stays for the requests that are still using it."""
    contents = _contents()
    summary = hashlib.blake2b(digest_size=8)
    for name, source in sorted(contents.items()):
        with open(source, "rb") as file:
            summary.update(name.encode() + hashlib.file_digest(file, "blake2b").digest())
    bundle = bin_dir / removal.BUNDLES / summary.hexdigest()
    if not bundle.exists():
        _build(contents, bundle)
    os.utime(bundle)
    unchain = bin_dir / removal.UNCHAIN
    files.replace(unchain, _launcher(bundle, "-m nodegate.cni.removal", run_dir, conf_dir, bin_dir), 0o755)
    files.replace(
        bin_dir / chaining.PLUGIN, _launcher(bundle, f'"$d"/{_LIBRARY}/nodegate/cni/plugin.pyc', unchain), 0o755
    )
    others = sorted((each for each in bundle.parent.iterdir() if each != bundle), key=lambda each: each.stat().st_mtime)
    for old in others[:-1]:
        shutil.rmtree(old)
