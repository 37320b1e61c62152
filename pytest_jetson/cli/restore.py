"""Put back the mode and clocks that a killed run left behind."""

import sys
from argparse import ArgumentParser, Namespace

from pytest_jetson.board.control import Control
from pytest_jetson.board.lock import BoardLock
from pytest_jetson.cli.arguments import add_board, board_of
from pytest_jetson.errors import JetsonError
from pytest_jetson.records.findings import Refused


def add_arguments(parser: ArgumentParser) -> None:
    add_board(parser)


def run(arguments: Namespace) -> int:
    board = board_of(arguments)
    lock = BoardLock(board.root)
    try:
        lock.acquire(0, print)
        print(Control(board).recover() or "nothing to restore")
    except (Refused, JetsonError) as error:
        print(f"pytest-jetson restore: {error}", file=sys.stderr)
        return 1
    finally:
        lock.release()
    return 0
