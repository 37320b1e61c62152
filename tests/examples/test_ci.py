import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

EXAMPLES = Path(__file__).parents[2] / "examples/ci"


def test_actionlint_accepts_the_workflow(tools):
    argv = [tools("actionlint", "actionlint"), "-config-file", "actionlint.yaml", "github-actions.yml"]
    done = subprocess.run(argv, cwd=EXAMPLES, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("name", ["github-actions.yml", "gitlab-ci.yml"])
def test_the_examples_commands_run_on_simulated_boards(lab, cli, name):
    text = (EXAMPLES / name).read_text()
    boards = re.search(r"board: \[(.*)\]", text, re.I)[1].replace(" ", "")
    commands = re.findall(r"(?:run:|-) (pytest.*?)(?: >>.*)?$", text, re.M)
    assert yaml.safe_load(text) and [command.split()[1] for command in commands[:: len(commands) - 1]] == [
        "doctor",
        "accept",
    ]
    for board in boards.split(","):
        lab.board(board)
        lab.steer()
        doctor, gate = (shlex.split(re.sub(r"\$BOARD|\$\{\{.*?\}\}", board, command))[1:] for command in commands[:2])
        assert cli(*doctor).status == 0 and lab.gate(*gate).status == 1  # It has no baselines yet.
    lab.board("orin-nano-super").reboot(3)
    lab.gate("--jetson-json=records/orin-nano-super-7w.json")
    for command in commands[2:]:
        words = shlex.split(
            command.replace("$BOARDS", boards).replace("records/*.json", " ".join(map(str, Path("records").iterdir())))
        )
        assert cli(*words[1:]).status == ("--check" in words)
    assert len(lab.baselines) == 5


def test_the_reboot_script_gates_at_7w_and_goes_back(lab):
    ssh = lab.sim.bin / "ssh"  # A stand-in that runs the command here.
    ssh.write_text('#!/bin/sh\nshift 5\nexec sh -c "$1"\n')
    ssh.chmod(0o755)
    for words in ["init"], ["add", "test_llm.py", "tox.ini"], ["commit", "-m", "suite"]:
        subprocess.run(["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *words], check=True)
    argv = [EXAMPLES / "after-reboot.sh", "board", "7W", "records/7w.json", "--jetson-rounds=1"]
    assert subprocess.run(argv).returncode == 1
    (result,) = json.loads((lab.path / "records/7w.json").read_text())["results"]
    assert (result["mode"], result["findings"][0]["code"], lab.sim.mode.name) == ("7W", "no-baseline", "25W")
