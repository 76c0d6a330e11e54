"""The base of this package's own errors. A failed netlink request or system call raises OSError instead."""


class KernelError(Exception):
    """The kernel, or a library in front of it, is missing something or refused a request."""
