"""Check that a gated run can work here, and say how to fix what cannot.

It changes nothing. Exits 1 if a gated run could not work.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from pytest_jetson.cli.arguments import add_board, add_json, add_limits, board_of, limits_of, print_json
from pytest_jetson.engines.choose import choose_engine
from pytest_jetson.errors import JetsonError
from pytest_jetson.measure.diagnostics import FAIL, OK, Check, check_board, check_control, check_engine, check_sharing
from pytest_jetson.report import formatting


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--mode", metavar="MODE[,MODE...]", help="the modes that the run will ask for")
    parser.add_argument("--clocks", action="store_true", help="the run will lock the clocks")
    parser.add_argument("--engine", default="python", help="the engine that the run will use (python)")
    add_board(parser)
    add_limits(parser, ["min_headroom"])
    add_json(parser)


def run(arguments: Namespace) -> int:
    board, limits = board_of(arguments), limits_of(arguments)
    engine = choose_engine(arguments.engine, Path.cwd())
    if (arguments.mode or arguments.clocks) and not board.is_jetson:
        raise JetsonError("--mode and --clocks need a Jetson, and this machine is none")
    wanted = list(board.chosen_modes(arguments.mode)) if arguments.mode else []
    state, findings = board.inspect()
    modes = [{"id": mode.id, "name": mode.name, "needs_reboot": board.needs_reboot(mode)} for mode in board.modes]
    name = f"{board.name} (simulated)" if state.simulated else board.name
    described = [
        name,
        formatting.build(board.environment()),
        f"mode {state.mode}",
        "clocks locked" * state.locked,
        formatting.bandwidth(state),
    ]
    checks = [Check(OK, "board", ", ".join(filter(None, described)))] * (not findings)
    checks += check_board(board, state, findings, limits)
    if modes:
        listed = (f"{m['name']} (id {m['id']}{', needs a reboot' if m['needs_reboot'] else ''})" for m in modes)
        checks.append(Check(OK, "modes", ", ".join(listed)))
    checks += [*check_control(board, wanted, arguments.clocks), *check_sharing(board), check_engine(board, engine)]
    works = all(check.status != FAIL for check in checks)
    if arguments.json:
        place = {"board": board.name, "simulated": state.simulated, "mode": state.mode, "modes": modes}
        print_json({"ok": works, **place, "bandwidth_gb_s": state.bandwidth_gb_s, "checks": list(map(vars, checks))})
        return int(not works)
    for check in checks:
        text = check.message + (f"\nfix: {check.fix}" if check.fix else "")
        print(f"{check.status:<5} {check.subject:<14} {text}".replace("\n", "\n" + " " * 21))
    print("A gated run can work here." if works else "A gated run could not work here.")
    return int(not works)
