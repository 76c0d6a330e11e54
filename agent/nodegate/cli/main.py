"""The `nodegate` command. Each subcommand imports what it needs when it runs, so that the others start fast."""

import os
import sys
from typing import Any

import click

from nodegate import __version__
from nodegate.model.errors import Problem, printable
from nodegate_dataplane.errors import KernelError

from . import agent, drops, explain, matrix, node_care, status


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except (Problem, KernelError) as error:
            click.echo(f"nodegate: {printable(str(error))}", err=True)
            context.exit(2)
        except BrokenPipeError:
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


@main.command()
def demo() -> None:
    """Try real traffic on a throwaway node. Needs root.

    \b
    Example:
      sudo nodegate demo
    """
    from nodegate.demo import isolation

    isolation.check_prerequisites()
    isolation.run_isolated([sys.executable, "-m", "nodegate.cli.demo"])


for _command in (agent.agent, agent.klipper, status.status, drops.drops, explain.explain, matrix.matrix):
    main.add_command(_command)
main.add_command(node_care.doctor)
main.add_command(node_care.uninstall)
