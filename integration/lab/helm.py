"""Real helm, against the lab's API server."""

from tests.deploy.chart import HELM, HelmFailed


def command(api, *arguments):
    return ("env", f"HELM_CACHE_HOME={api.folder / 'helm'}", HELM, "--kubeconfig", api.admin, *arguments)


def helm(api, *arguments):
    """Run helm as the administrator. Return all that it printed, or raise `HelmFailed` with that."""
    done = api.switch.attempt(*command(api, *arguments))
    if done.returncode:
        raise HelmFailed(done.stdout + done.stderr)
    return done.stdout + done.stderr
