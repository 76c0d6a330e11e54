"""The `nodegate` command: its subcommands, and how their errors are shown."""

import os
import sys
from typing import Any

import click

from nodegate import __version__
from nodegate.model.errors import Problem, printable
from nodegate_dataplane.errors import KernelError

from . import agent, chart_hook, demo, doctor, drops, explain, import_metallb, klipper, matrix, status, uninstall

_ERROR_EXIT_CODE = 2


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except (Problem, KernelError) as error:
            click.echo(f"nodegate: {printable(str(error))}", err=True)
            context.exit(_ERROR_EXIT_CODE)
        except BrokenPipeError:
            # The reader has left, as `head` does. Python would complain at exit of what it could not flush.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            context.exit(0)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__, prog_name="nodegate")
def main() -> None:
    """LoadBalancer Services and first-packet NetworkPolicy, in nftables.

    \b
    Examples:
      nodegate demo
      nodegate status
      nodegate explain --manifests k8s/ shop/web shop/db 5432

    \b
    Shell completion (also zsh_source and fish_source):
      eval "$(_NODEGATE_COMPLETE=bash_source nodegate)"
    """


main.add_command(agent.agent)
main.add_command(chart_hook.chart_hook)
main.add_command(demo.demo)
main.add_command(doctor.doctor)
main.add_command(drops.drops)
main.add_command(explain.explain)
main.add_command(import_metallb.import_group)
main.add_command(klipper.klipper)
main.add_command(matrix.matrix)
main.add_command(status.status)
main.add_command(uninstall.uninstall)
