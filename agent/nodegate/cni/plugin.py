"""The chained CNI plugin. It hands its request to the agent, and prints the answer.

It runs for every pod, so it imports only built-in modules: `socket` and `json` would double its time.
"""

import _json
import _socket
import posix
import sys
import time

SOCKET_NAME = "agent.sock"
DEFAULT_RUN_DIR = "/run/nodegate"
VERSIONS = ("0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0")
MAX_CONFIG_BYTES = 1 << 20
VARIABLES = ("CNI_COMMAND", "CNI_CONTAINERID", "CNI_IFNAME", "CNI_ARGS")

# The error codes of the CNI specification.
BAD_VERSION = 1
BAD_ENVIRONMENT = 4
BAD_JSON = 6
BAD_CONFIG = 7
TRY_LATER = 11
UNAVAILABLE = 50

# For each command that goes to the agent: the seconds to wait for an agent to appear, and then for its answer.
_TIMEOUTS = {"ADD": (30, 40), "CHECK": (30, 40), "DEL": (0, 5), "GC": (0, 10), "STATUS": (5, 5)}
_RETRY_SECONDS = 0.05
_RECEIVE_BYTES = 1 << 16
_STDOUT = 1

_quote = _json.encode_basestring_ascii


class _ScannerSettings:
    """What the scanner would read from a `json.JSONDecoder`."""

    strict = True
    object_hook = object_pairs_hook = array_hook = None
    parse_float = parse_constant = float
    parse_int = int


def main() -> int:
    environment = {name: posix.environ.get(name.encode(), b"").decode(errors="replace") for name in VARIABLES}
    command = environment["CNI_COMMAND"]
    if command not in _TIMEOUTS and command != "VERSION":
        message = "CNI_COMMAND is missing or unknown; a container runtime runs this plugin"
        return _fail(VERSIONS[-1], BAD_ENVIRONMENT, message)

    config_text, config = _read_config()
    if config is None:
        if command == "DEL":
            return 0  # A DEL that fails would keep the pod from ending.
        if command != "VERSION":
            return _fail(VERSIONS[-1], BAD_JSON, "the configuration is not a JSON object under 1 MiB")
        config = {}
    version = str(config.get("cniVersion", VERSIONS[-1]))
    if command == "VERSION":
        supported = ",".join(map(_quote, VERSIONS))
        print(f'{{"cniVersion":{_quote(version)},"supportedVersions":[{supported}]}}')
        return 0

    run_dir = str(config.get("runDir", DEFAULT_RUN_DIR))
    fields = "".join(f'"{name}":{_quote(value)},' for name, value in environment.items())
    request = f'{{"ask":"cni",{fields}"config":{_quote(config_text)}}}\n'.encode()
    answer = _ask_agent(f"{run_dir}/{SOCKET_NAME}", request, *_TIMEOUTS[command])
    if command == "DEL" or (command == "GC" and answer is None):
        return 0
    if answer is None:
        unchain = sys.argv[1] if len(sys.argv) > 1 else "nodegate uninstall"  # The host's launcher gives the path.
        message = f"the agent does not answer in {run_dir}. If it was removed for good, run {unchain} on this node"
        return _fail(version, UNAVAILABLE if command == "STATUS" else TRY_LATER, message)
    exit_code, output = answer[:1], answer[1:]
    sys.stdout.buffer.write(output.strip())
    return int(exit_code)


def _read_config() -> tuple[str, dict[str, object] | None]:
    """Return the text on standard input, and the JSON object that it holds, if it holds one."""
    data = sys.stdin.buffer.read(MAX_CONFIG_BYTES + 1)
    try:
        text = data.decode().strip()
        config, _end = _json.make_scanner(_ScannerSettings)(text, 0)  # type: ignore[arg-type]
    # The scanner reports bad syntax through the json package, and without it as a SystemError.
    except ValueError, StopIteration, AttributeError, RecursionError, SystemError, ImportError:
        return "", None
    return text, config if isinstance(config, dict) else None


def _ask_agent(path: str, request: bytes, seconds_to_appear: float, seconds_to_answer: float) -> bytes | None:
    """The answer is an exit code, the text to print, and a newline. An agent that dies on the way is asked again."""
    deadline = time.monotonic() + seconds_to_appear
    while True:
        answer = _ask_once(path, request, seconds_to_answer)
        if answer is not None or time.monotonic() >= deadline:
            return answer
        time.sleep(_RETRY_SECONDS)


def _ask_once(path: str, request: bytes, timeout: float) -> bytes | None:
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.settimeout(timeout)
        connection.connect(path)
        connection.sendall(request)
        answer = b""
        while not answer.endswith(b"\n"):
            chunk = connection.recv(_RECEIVE_BYTES)
            if not chunk:
                return None
            answer += chunk
        return answer
    except OSError:
        return None
    finally:
        connection.close()


def _fail(version: str, code: int, message: str) -> int:
    """Print a CNI error, and return the exit code."""
    error = f'{{"cniVersion":{_quote(version)},"code":{code},"msg":{_quote("nodegate: " + message)}}}\n'
    posix.write(_STDOUT, error.encode())
    return 1


if __name__ == "__main__":
    status = main()
    sys.stdout.flush()
    posix._exit(status)  # The interpreter's orderly shutdown would only keep the pod waiting.
