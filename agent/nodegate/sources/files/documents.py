"""Reads one manifest file. An error names the file and the line."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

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
    return read_bytes(_contents(path), str(path))


def read_bytes(data: bytes, name: str) -> list[Entry]:
    entries: list[Entry] = []
    for line, document in _documents_in(data, name):
        try:
            entries += entries_in(document, line)
        except ValueError as error:
            raise Problem(f"{name}:{line}: {error}{_hints(data)}") from error
    return entries


def read_documents(path: Path) -> Iterator[tuple[int, Any]]:
    """Yield each document as plain values, with its first line. Those before a syntax error are still yielded."""
    return _documents_in(_contents(path), str(path))


def _contents(path: Path) -> bytes:
    try:
        # Without O_NONBLOCK, a named pipe with no writer would stop the agent.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return file.read(MAX_FILE_BYTES + 1) or b""
    except OSError as error:
        raise Problem(f"{path}: {error.strerror}") from error


def _documents_in(data: bytes, name: str) -> Iterator[tuple[int, Any]]:
    if len(data) > MAX_FILE_BYTES:
        raise Problem(f"{name}: larger than {MAX_FILE_BYTES >> 20} MiB; split it")
    if not data:
        raise Problem(f"{name}:1: the file is empty, as a half-written one is; remove it, or put a comment in it")
    line = 1
    try:
        for line, document in parse_documents(data):
            yield line, document
    except YamlError as error:
        raise Problem(f"{name}:{error.line}: {error.problem}{_hints(data)}") from error
    except ValueError as error:
        raise Problem(f"{name}:{line}: {error}{_hints(data)}") from error


def _hints(data: bytes) -> str:
    lines = b"\n" + data
    return "".join(f"; the file holds {damage}" for sign, damage in _PASTING_DAMAGE.items() if sign in lines)
