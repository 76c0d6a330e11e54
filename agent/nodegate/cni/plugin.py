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
BAD_VERSION, BAD_ENVIRONMENT, BAD_JSON, BAD_CONFIG, TRY_LATER, UNAVAILABLE = 1, 4, 6, 7, 11, 50

# How long each command waits for an agent to appear, and then for its answer.
_PATIENCE = {"ADD": (30, 40), "CHECK": (30, 40), "DEL": (0, 5), "GC": (0, 10), "STATUS": (5, 5)}
_quote = _json.encode_basestring_ascii


class _Scanning:
    strict = True
    object_hook = object_pairs_hook = array_hook = None
    parse_float = parse_constant = float
    parse_int = int


def _fail(version: str, code: int, message: str) -> int:
    posix.write(
        1, f'{{"cniVersion":{_quote(version)},"code":{code},"msg":{_quote("nodegate: " + message)}}}\n'.encode()
    )
    return 1


def _exchange(path: str, request: bytes, to_appear: float, to_answer: float) -> bytes:
    """The answer is an exit code, the text to print, and a newline. An agent that dies on the way is asked again."""
    deadline = time.monotonic() + to_appear
    while True:
        link, answer = _socket.socket(_socket.AF_UNIX), b""
        try:
            link.settimeout(to_answer)
            link.connect(path)
            link.sendall(request)
            while not answer.endswith(b"\n") and (chunk := link.recv(1 << 16)):
                answer += chunk
        except OSError:
            answer = b""
        link.close()
        if answer.endswith(b"\n"):
            return answer
        if time.monotonic() >= deadline:
            return b""
        time.sleep(0.05)


def main() -> int:
    environment = {each: posix.environ.get(each.encode(), b"").decode(errors="replace") for each in VARIABLES}
    command, version = environment["CNI_COMMAND"], VERSIONS[-1]
    if command not in (*_PATIENCE, "VERSION"):
        return _fail(
            version, BAD_ENVIRONMENT, "CNI_COMMAND is missing or unknown; a container runtime runs this plugin"
        )
    data = sys.stdin.buffer.read(MAX_CONFIG_BYTES + 1)
    try:
        text = data.decode().strip()
        config = _json.make_scanner(_Scanning)(text, 0)[0]  # type: ignore[arg-type]
        version, run_dir = str(config.get("cniVersion", version)), str(config.get("runDir", DEFAULT_RUN_DIR))
    # The scanner reports bad syntax through the json package, and without it as a SystemError.
    except ValueError, StopIteration, AttributeError, RecursionError, SystemError, ImportError:
        if command != "VERSION":
            return (
                0
                if command == "DEL"
                else _fail(version, BAD_JSON, "the configuration is not a JSON object under 1 MiB")
            )
    if command == "VERSION":
        print(f'{{"cniVersion":{_quote(version)},"supportedVersions":[{",".join(map(_quote, VERSIONS))}]}}')
        return 0
    fields = "".join(f'"{name}":{_quote(value)},' for name, value in environment.items())
    request = f'{{"ask":"cni",{fields}"config":{_quote(text)}}}\n'.encode()
    answer = _exchange(f"{run_dir}/{SOCKET_NAME}", request, *_PATIENCE[command])
    if command == "DEL" or (command == "GC" and not answer):
        return 0
    if not answer:
        unchain = sys.argv[1] if len(sys.argv) > 1 else "nodegate uninstall"
        message = f"the agent does not answer in {run_dir}. If it was removed for good, run {unchain} on this node"
        return _fail(version, UNAVAILABLE if command == "STATUS" else TRY_LATER, message)
    sys.stdout.buffer.write(answer[1:].strip())
    return int(answer[:1])


if __name__ == "__main__":
    code = main()
    sys.stdout.flush()
    posix._exit(code)
