"""Reads one manifest file. An error names the file and the line."""

import os
from pathlib import Path

from nodegate.model.errors import Problem
from nodegate.sources.decoding.yaml_values import YamlError, parse_documents

from .entries import Entry, entries_in

MAX_FILE_BYTES = 16 << 20
SUFFIXES = (".yaml", ".yml", ".json")

# What text pasted from a web page often brings with it. The parser's own message would not name these.
_PASTING_DAMAGE = {
    b"\xc2\xa0": "non-breaking spaces",
    b"\n\t": "lines indented with tabs",
    b"\n```": "a Markdown fence",
}


def read_file(path: Path) -> list[Entry]:
    try:
        # Without O_NONBLOCK, a named pipe with no writer would stop the agent.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1) or b""
    except OSError as error:
        raise Problem(f"{path}: {error.strerror}") from error
    return read_bytes(data, str(path))


def read_bytes(data: bytes, name: str) -> list[Entry]:
    if len(data) > MAX_FILE_BYTES:
        raise Problem(f"{name}: larger than {MAX_FILE_BYTES >> 20} MiB; split it")
    if not data:
        raise Problem(f"{name}:1: the file is empty, as a half-written one is; remove it, or put a comment in it")
    entries: list[Entry] = []
    line = 1
    try:
        for line, document in parse_documents(data):
            entries += entries_in(document, line)
    except YamlError as error:
        raise Problem(f"{name}:{error.line}: {error.problem}{_hints(data)}") from error
    except ValueError as error:
        raise Problem(f"{name}:{line}: {error}{_hints(data)}") from error
    return entries


def _hints(data: bytes) -> str:
    lines = b"\n" + data
    return "".join(f"; the file holds {damage}" for sign, damage in _PASTING_DAMAGE.items() if sign in lines)
