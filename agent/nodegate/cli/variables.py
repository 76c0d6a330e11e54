"""Finds variables that look like nodegate's settings and are none."""

import difflib
import os
import re

import click

from nodegate.model.errors import printable

from .flags import VARIABLE_PREFIX

# The kubelet gives a pod such variables for each Service in its namespace, also for one whose name starts with ours.
_SERVICE_LINK = re.compile(r".*_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT(_\d+_\w+)?)")


def unknown() -> tuple[str, ...]:
    """A sentence about each. Call it from a running command."""
    root = click.get_current_context().find_root().command
    assert isinstance(root, click.Group)
    known = [str(option.envvar) for command in root.commands.values() for option in command.params if option.envvar]
    sentences = []
    for name in sorted(os.environ):
        if name.upper().startswith(VARIABLE_PREFIX) and name not in known and not _SERVICE_LINK.fullmatch(name):
            sentence = f"{printable(name)} is no setting, and is ignored"
            if meant := difflib.get_close_matches(name.upper(), known, n=1, cutoff=0.8):
                sentence += f"; did you mean {meant[0]}?"
            sentences.append(sentence)
    return tuple(sentences)
