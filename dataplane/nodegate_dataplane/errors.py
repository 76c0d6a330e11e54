"""The one error that this package raises."""


class KernelError(Exception):
    """The kernel, or a library in front of it, is missing something or refused a request."""
