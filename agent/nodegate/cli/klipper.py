"""`nodegate klipper`."""

import os

import click

from . import flags


@click.command()
@flags.log_format
def klipper(log_format: str) -> None:
    """Stand in for the klipper-lb image's entry point.

    It reads SRC_PORT, SRC_RANGES, DEST_PROTO, DEST_PORT and DEST_IPS (or DEST_IP), programs its own network
    namespace, and waits for SIGTERM.

    \b
    Example:
      SRC_PORT=80 DEST_PROTO=TCP DEST_PORT=80 DEST_IPS=10.43.0.9 nodegate klipper
    """
    from nodegate.daemon import logs
    from nodegate.klipper import program

    logs.configure(log_format)
    program.run(os.environ)
