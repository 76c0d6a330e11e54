"""The plugin and the removal as the host runs them: from a bundle, with no agent."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from nodegate.cni import bundle, chaining, plugin, removal


@pytest.fixture(scope="module")
def launcher(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bin")
    # This fails if the removal needs more than the standard library.
    bundle.install(removal.Folders(folder, folder, folder, None))
    return folder / chaining.PLUGIN


def run(launcher, command, config):
    done = subprocess.run([launcher], input=config, env={"CNI_COMMAND": command}, capture_output=True, text=True)
    assert done.stderr == ""
    return done.returncode, json.loads(done.stdout or "null")


@pytest.mark.parametrize("config", ["", "{", "[]", '{"a" 1}'])
def test_only_del_and_version_get_by_with_a_faulty_configuration(launcher, config):
    exit_code, error = run(launcher, "ADD", config)
    assert (exit_code, error["code"]) == (1, plugin.BAD_JSON)
    assert run(launcher, "DEL", config) == (0, None)
    versions = {"cniVersion": "1.1.0", "supportedVersions": list(plugin.VERSIONS)}
    assert run(launcher, "VERSION", config) == (0, versions)


@pytest.mark.parametrize("command", ["DEL", "GC"])
def test_a_pod_can_end_without_an_agent(launcher, tmp_path, command):
    assert run(launcher, command, json.dumps({"runDir": str(tmp_path)})) == (0, None)


def test_the_plugin_loads_only_built_in_modules():
    program = (
        "import sys; before = set(sys.modules); "
        f"exec({Path(plugin.__file__).read_text()!r}, {{'__name__': 'plugin'}}); "
        "print(*set(sys.modules) - before)"
    )
    loaded = subprocess.check_output([sys.executable, "-I", "-S", "-c", program], text=True).split()
    assert "_socket" in loaded
    assert set(loaded) <= {"_json", "_socket", "posix", "time"}
