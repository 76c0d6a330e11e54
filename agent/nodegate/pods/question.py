"""The one question that agents ask each other: is this pod, at these addresses, in your kernel?"""

from typing import Annotated

import msgspec

YES, NO = b'{"applied":true}\n', b'{"applied":false}\n'


class Question(msgspec.Struct, frozen=True):
    """With no addresses it asks only whether the agent is following the cluster."""

    uid: str = ""
    sandbox: str = ""
    addresses: Annotated[tuple[str, ...], msgspec.Meta(max_length=4)] = ()


def read_question(line: bytes) -> Question | None:
    try:
        return msgspec.json.decode(line, type=Question)
    except msgspec.DecodeError, UnicodeError, RecursionError:
        return None
