"""The error whose text is meant for the operator."""


class Problem(Exception):
    """Says what is wrong and, where it can, what to do. It is shown without a traceback."""


def printable(text: str) -> str:
    """Text from cluster objects, made harmless to terminals and line-based logs."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else _escaped(character) for character in text)


def _escaped(character: str) -> str:
    return character.encode("unicode_escape").decode()
