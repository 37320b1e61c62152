#!/bin/bash
# Gates this checkout in a mode that takes a reboot, from another machine, and reboots the board back.
# Usage: after-reboot.sh SSH_HOST MODE RECORD [PYTEST_ARGUMENT...]. The board has pytest-jetson in ~/venv.
set -euo pipefail
host=$1 mode=$2 record=$3
shift 3

on_board() { ssh -o BatchMode=yes -o ConnectTimeout=10 "$host" "PATH=\$HOME/venv/bin:\$PATH; $1"; }
# shellcheck disable=SC2016
boot_id() { on_board 'cat "${PYTEST_JETSON_ROOT:-}/proc/sys/kernel/random/boot_id"'; }

reboot_into() {
    local before now
    before=$(boot_id)
    on_board "echo yes | sudo -n nvpmodel -m $1" || true  # The connection goes down with the board.
    for _ in $(seq 120); do
        now=$(boot_id) && [ "$now" != "$before" ] && return
        sleep 5
    done
    echo "$host did not reboot into mode $1" >&2
    return 1
}

ids=$(on_board "pytest-jetson doctor --json || true" | python3 -c '
import json, sys
board = json.load(sys.stdin)
ids = {mode["name"]: mode["id"] for mode in board["modes"]}
if sys.argv[1] not in ids:
    sys.exit(f"the board has no mode {sys.argv[1]}. Its modes are {list(ids)}")
print(ids[board["mode"]], ids[sys.argv[1]])' "$mode")
read -r found wanted <<< "$ids"

suite=$(on_board "mktemp -d -p \$HOME")  # /tmp does not outlive a reboot.
git archive HEAD | on_board "tar -x -C $suite"
trap 'on_board "rm -r $suite"; [ "$found" = "$wanted" ] || reboot_into "$found"' EXIT
[ "$found" = "$wanted" ] || reboot_into "$wanted"
status=0
on_board "cd $suite && pytest --jetson-mode=$wanted --jetson-json=run.json ${*@Q}" || status=$?
mkdir -p "$(dirname "$record")"
on_board "cat $suite/run.json" > "$record"
exit $status
