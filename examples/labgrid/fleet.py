#!/usr/bin/env python3
"""Runs a gate suite on boards that a labgrid coordinator shares out, and merges their records into one report.

Each board is a place with the tag board=NAME and a NetworkService. The suite and pytest-jetson are already on it.
A place with the tag reboot=allowed is rebooted into modes that need it, and back again afterwards.
LG_COORDINATOR names the coordinator. Arguments after -- go to pytest.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

BOOT_ID = 'cat "${PYTEST_JETSON_ROOT:-}/proc/sys/kernel/random/boot_id"'


def client(*words: str, timeout_s: float = 120) -> str:
    argv = ["labgrid-client", *words]
    return subprocess.run(
        argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout_s, check=True
    ).stdout


@contextmanager
def reserved(name: str, wait_s: float) -> Iterator[str]:
    """Gives the place, and hands it back whatever happens."""
    token = client("reserve", "--shell", f"board={name}").strip().rpartition("=")[2]
    try:
        client("wait", token, timeout_s=wait_s)
        client("-p", f"+{token}", "acquire")
        try:
            yield f"+{token}"
        finally:
            client("-p", f"+{token}", "release")
    finally:
        client("cancel-reservation", token)


class Board:
    def __init__(self, name: str, place: str, options: argparse.Namespace) -> None:
        self.name, self.place, self.options = name, place, options
        self.record = f".run-{uuid.uuid4().hex}.json"  # No earlier run's record can pass for this one's.

    def shell(self, command: str, timeout_s: float = 120) -> str:
        line = f"cd {shlex.quote(self.options.suite)} && {self.options.setup} && {command}"
        return client("-p", self.place, "ssh", line, timeout_s=timeout_s)

    def run_suite(self) -> list[str]:
        """Runs what is left, fetches the record, and gives the modes that still need a reboot."""
        words = [f"--jetson-mode={self.options.modes}", f"--jetson-board-label={self.name}"]
        words += [f"--jetson-json={self.record}", "--jetson-resume", *self.options.pytest]
        output = self.shell(f"{{ pytest {shlex.join(words)} 2>&1 || true; }}", self.options.run_timeout)
        with (self.options.output / f"{self.name}.log").open("a") as log:
            log.write(output)
        text = self.shell(f"cat {self.record}")
        results = json.loads(text)["results"]
        (self.options.output / f"{self.name}.json").write_text(text)
        return [r["mode"] for r in results if any(finding["code"] == "reboot-required" for finding in r["findings"])]

    def reboot_into(self, mode_id: int) -> None:
        before = self.shell(BOOT_ID)
        with suppress(subprocess.SubprocessError):  # The connection goes down with the board.
            self.shell(f"echo yes | sudo -n nvpmodel -m {mode_id}")
        deadline = time.monotonic() + self.options.boot_timeout
        while time.monotonic() < deadline:
            with suppress(subprocess.SubprocessError):
                if self.shell(BOOT_ID) != before:
                    return
            time.sleep(5)
        raise TimeoutError(f"it did not reboot into mode {mode_id}")

    def run(self) -> None:
        waiting = self.run_suite()
        if waiting and re.search(r"tags:.*\breboot=allowed", client("-p", self.place, "show")):
            found = json.loads(self.shell("{ pytest-jetson doctor --json || true; }"))
            ids = {mode["name"]: mode["id"] for mode in found["modes"]}
            tried = set()
            try:
                while mode := next((mode for mode in waiting if mode not in tried), None):
                    tried.add(mode)
                    self.reboot_into(ids[mode])
                    waiting = self.run_suite()
            finally:
                self.reboot_into(ids[found["mode"]])
        self.shell(f"rm -f {self.record}")


def run_board(name: str, options: argparse.Namespace) -> bool:
    for suffix in ("json", "log"):
        (options.output / f"{name}.{suffix}").unlink(missing_ok=True)
    try:
        with reserved(name, options.wait) as place:
            Board(name, place, options).run()
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        said = error.stderr.strip() if isinstance(error, subprocess.CalledProcessError) else ""
        print(f"{name}: {said or error}", file=sys.stderr)
        return False
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--board", action="append", required=True, help="a place's board tag; may be repeated")
    parser.add_argument("--suite", required=True, help="the suite's folder on each board")
    parser.add_argument("--modes", default="all", help="as for --jetson-mode (all)")
    parser.add_argument("--setup", default="true", help="a shell command to run first, such as '. .venv/bin/activate'")
    parser.add_argument("--output", type=Path, default=Path("records"), help="for records, logs and report.html")
    parser.add_argument("--wait", type=float, default=3600, help="seconds to wait for a place")
    parser.add_argument("--run-timeout", type=float, default=4 * 3600, help="seconds for one run of pytest")
    parser.add_argument("--boot-timeout", type=float, default=600, help="seconds for a reboot")
    parser.add_argument("pytest", nargs="*", help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(options.board)) as pool:
        finished = list(pool.map(lambda name: run_board(name, options), options.board))
    report = ["pytest-jetson", "report", str(options.output), f"--expect={','.join(options.board)}", "--check"]
    return subprocess.call([*report, f"--output={options.output / 'report.html'}"]) or int(not all(finished))


if __name__ == "__main__":
    sys.exit(main())
