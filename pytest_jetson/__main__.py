"""`python -m pytest_jetson`, for where the command is not on PATH."""

import sys

from pytest_jetson.cli import main

sys.exit(main())
