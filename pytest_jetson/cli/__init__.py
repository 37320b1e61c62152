"""The pytest-jetson command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import io
import sys
import traceback
from collections.abc import Sequence
from importlib.metadata import version

from pytest_jetson.cli import accept, capture, compare, doctor, fit, history, init, inspect, pick, report, restore
from pytest_jetson.errors import REPORT_IT, JetsonError

_COMMANDS = {
    "doctor": doctor,
    "capture": capture,
    "fit": fit,
    "init": init,
    "restore": restore,
    "compare": compare,
    "accept": accept,
    "inspect": inspect,
    "report": report,
    "history": history,
    "pick": pick,
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    # `git bisect run` would take 2 for a bad commit, and stops at 129.
    bad_input = compare.BAD_INPUT if words[:1] == ["compare"] else 2
    parser = argparse.ArgumentParser(prog="pytest-jetson", description="LLM performance gates on NVIDIA Jetsons.")
    parser.add_argument("--version", action="version", version=version("pytest-jetson"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        text = module.__doc__ or ""
        module.add_arguments(commands.add_parser(name, help=text.partition("\n")[0], description=text))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = parser.parse_args(words)
        status: int = _COMMANDS[arguments.command].run(arguments)
    except SystemExit as stop:
        return bad_input if stop.code else 0
    except (JetsonError, OSError) as error:
        print(f"pytest-jetson {words[0]}: {error}", file=sys.stderr)
        return bad_input
    except KeyboardInterrupt:
        return 130
    except Exception:  # Python would exit with 1, which here is a verdict.
        traceback.print_exc()
        print(f"pytest-jetson {words[0]}: internal error. {REPORT_IT}", file=sys.stderr)
        return bad_input
    return status
