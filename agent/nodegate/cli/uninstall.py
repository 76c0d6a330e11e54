"""`nodegate uninstall`."""

from pathlib import Path

import click

from nodegate.model.errors import Problem

from . import flags


@click.command()
@flags.run_dir
@flags.cni_conf_dir
@flags.cni_bin_dir
@flags.lib_dir
@flags.host_root
def uninstall(
    run_dir: Path, cni_conf_dir: Path | None, cni_bin_dir: Path | None, lib_dir: Path | None, host_root: Path
) -> None:
    """Take nodegate off this node. Stop the agent first.

    It removes the chain's entry, then the plugin, then the rules and the state.

    \b
    Example:
      nodegate uninstall --cni-conf-dir /etc/cni/net.d --cni-bin-dir /opt/cni/bin
    """
    from nodegate.cni import removal

    if cni_bin_dir and not cni_conf_dir:
        raise Problem("give --cni-conf-dir too: a chain that names a missing plugin stops every pod")
    try:
        removal.remove(removal.Folders(run_dir, cni_conf_dir, cni_bin_dir, lib_dir), host_root)
    except (removal.AgentRunning, OSError) as error:
        raise Problem(f"cannot uninstall: {error}") from error
    message = "nodegate is removed from this node."
    if not cni_conf_dir:
        message += " No CNI folder was given, so none was touched."
    click.echo(message)
