"""The error whose text is meant for the operator."""


class Problem(Exception):
    """Says what is wrong and, where it can, what to do. It is shown without a traceback."""


def printable(text: str) -> str:
    """Text from cluster objects, made harmless to terminals and line-based logs."""
    return text if text.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
