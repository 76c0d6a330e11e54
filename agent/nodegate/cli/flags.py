"""Flags that several commands share. Each can also be given as NODEGATE_ and its name in capitals."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from nodegate.cni.plugin import DEFAULT_RUN_DIR

type Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
VARIABLE_PREFIX = "NODEGATE_"
PATH = click.Path(path_type=Path)


class Choice(click.Choice[str]):
    """Takes its words in any case. Given `on`, it also takes the usual spellings of a boolean, for that or "off"."""

    def __init__(self, choices: list[str], on: str | None = None) -> None:
        super().__init__(choices)
        self._on = on

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        for choice in self.choices:
            if choice.lower() == value.strip().lower():
                return choice
        if self._on:
            with contextlib.suppress(click.BadParameter):
                return self._on if click.BOOL.convert(value, param, ctx) else "off"
        return super().convert(value, param, ctx)


class _Flag(click.Option):
    def get_error_hint(self, ctx: click.Context | None) -> str:
        return f"{super().get_error_hint(ctx)} or {self.envvar}"


def flag(name: str, help_text: str, **details: Any) -> Decorator:
    variable = VARIABLE_PREFIX + name.upper().replace("-", "_")
    return click.option(f"--{name}", cls=_Flag, envvar=variable, help=help_text, **details)


def switch(name: str, default: str, help_text: str) -> Decorator:
    """A flag that takes `on` or `off`. The command gets a bool."""

    def is_on(_context: click.Context, _parameter: click.Parameter, value: str) -> bool:
        return value == "on"

    return flag(name, help_text, type=Choice(["on", "off"], on="on"), default=default, callback=is_on)


def output(*other_formats: str) -> Decorator:
    formats = click.Choice(["text", "json", *other_formats])
    return click.option("-o", "--output", type=formats, default="text", help="The format.")


run_dir = flag("run-dir", "The agent's socket and state.", type=PATH, default=DEFAULT_RUN_DIR)
kubeconfig = flag("kubeconfig", "Credentials for the cluster.", type=click.Path(exists=True, dir_okay=False))
manifests = flag(
    "manifests", "YAML or JSON files, in place of a cluster.", type=click.Path(exists=True, path_type=Path)
)
cni_conf_dir = flag("cni-conf-dir", "The runtime's network configurations.", type=PATH)
cni_bin_dir = flag("cni-bin-dir", "The runtime's CNI plugins.", type=PATH)
lib_dir = flag("lib-dir", "For what must outlast a reboot and k3s's own uninstall.", type=PATH)
lease_namespace = flag("lease-namespace", "Where the agents keep their Leases.", default="kube-system")
host_root = flag("host-root", "Where the host's /etc, /usr and /proc/sys/net are.", type=PATH, default="/")
audit = switch("audit", "off", "Report what policy would drop, and let it through.")
log_format = flag("log-format", "How log lines look.", type=Choice(["text", "json"]), default="text")
