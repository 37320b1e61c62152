"""A stand-in for the Docker client, after cli/command/container/ of docker/cli. Its state is in $FAKE_DOCKER.

As with the real one, a container is no descendant of the client and has none of its environment. `run` passes signals
on, so SIGKILL of the client leaves the container running, with or without --rm. An image is only a name here.
"""

import json
import os
import secrets
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

WITH_VALUE = {"--label", "--name", "--runtime", "--network", "-e", "-v", "-p"}


def install(folder, monkeypatch):
    """Puts `docker` first on PATH, and gives a function that lists the running containers."""
    (state := folder / "docker").mkdir()
    (program := state / "docker").write_text(f'#!/bin/sh\nexec {sys.executable} -IS {__file__} "$@"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(state), prepend=os.pathsep)
    monkeypatch.setenv("FAKE_DOCKER", str(state))
    return lambda: [container for container in containers(state) if is_running(container)]


def containers(state):
    found = []
    for path in state.glob("*.json"):
        with suppress(FileNotFoundError):
            found.append(json.loads(path.read_text()))
    return found


def is_running(container):
    with suppress(OSError):
        return Path(f"/proc/{container['pid']}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def fail(status, message):
    print(message, file=sys.stderr)
    sys.exit(status)


def run(state, words):
    options = {}
    while words[0].startswith("-"):
        flag = words.pop(0)
        options.setdefault(flag, []).append(words.pop(0) if flag in WITH_VALUE else True)
    if "-it" in options and not sys.stdin.isatty():
        fail(1, "the input device is not a TTY")
    identifier = secrets.token_hex(6)
    name = options.get("--name", [identifier])[-1]
    if any(container["name"] == name for container in containers(state)):
        fail(125, f'docker: Error response from daemon: Conflict. The container name "/{name}" is already in use.')
    env = dict(pair.split("=", 1) if "=" in pair else (pair, os.environ[pair]) for pair in options.get("-e", []))
    output = subprocess.DEVNULL if "-d" in options else None
    held = ["/bin/sh", "-c", 'read go && exec "$@"', "sh", *words[1:]]  # until it is on record
    process = subprocess.Popen(
        held, stdin=subprocess.PIPE, env=env, stdout=output, stderr=output, start_new_session=True
    )
    record = {"id": identifier, "name": name, "labels": options.get("--label", []), "pid": process.pid}
    (state / identifier).write_text(json.dumps(record))
    (state / identifier).rename(path := state / f"{identifier}.json")
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: process.send_signal(received))
    process.stdin.write(b"\n")
    process.stdin.close()
    if "-d" in options:
        return print(identifier)
    status = process.wait()
    if "--rm" in options:
        path.unlink(missing_ok=True)
    sys.exit(128 - status if status < 0 else status)


def ps(state, words):
    label = words[-1].removeprefix("label=")
    for container in containers(state):
        if label in container["labels"] and ("-aq" in words or is_running(container)):
            print(container["id"])


def end(state, words, remove):
    for name in (word for word in words if not word.startswith("-")):
        if not (found := [c for c in containers(state) if name in (c["id"], c["name"])]):
            fail(1, f"Error response from daemon: No such container: {name}")
        for number in (signal.SIGKILL,) if remove else (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError):
                os.kill(found[0]["pid"], number)
            deadline = time.monotonic() + (30 if number == signal.SIGKILL else 0.3)  # Docker waits ten seconds.
            while is_running(found[0]) and time.monotonic() < deadline:
                time.sleep(0.01)
        if remove:
            (state / f"{found[0]['id']}.json").unlink(missing_ok=True)


if __name__ == "__main__":
    folder, (verb, *rest) = Path(os.environ["FAKE_DOCKER"]), sys.argv[1:]
    if verb in ("stop", "rm"):
        end(folder, rest, remove=verb == "rm")
    else:
        {"run": run, "ps": ps}[verb](folder, rest)
