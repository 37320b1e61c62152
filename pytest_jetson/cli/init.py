"""Write a starter suite for some models, with contexts that fit."""

import json
import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from pytest_jetson.atomic import write_text
from pytest_jetson.cli.arguments import board_or_simulation, limits_of
from pytest_jetson.cli.fit import add_target, fit_on
from pytest_jetson.errors import JetsonError
from pytest_jetson.models.memory import CELL_PADDING
from pytest_jetson.models.sources import SCHEMES, SOURCE_FORMS

_USUAL_CONTEXT = 4096
_SUITE = '''"""Record with `pytest --jetson-save`, commit baselines/, and gate with `pytest`."""

{imports}import pytest

{here}MODELS = [
{models}]


@pytest.mark.parametrize(("source", "n_ctx"), MODELS)
def test_throughput(load_gguf, source, n_ctx):
    load_gguf(source, n_ctx=n_ctx).measure(n_prompt=min(512, n_ctx // 2), n_gen=min(128, n_ctx // 2))
'''


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("models", metavar="MODEL", nargs="+", help=SOURCE_FORMS)
    parser.add_argument("--output", metavar="FILE", type=Path, default=Path("test_llm.py"), help="(test_llm.py)")
    add_target(parser)


def run(arguments: Namespace) -> int:
    output: Path = arguments.output
    if os.path.lexists(output):
        raise JetsonError(f"{output} exists, and is left as it is. Choose another file with --output")
    lines, told = [], []
    with board_or_simulation(arguments, arguments.board) as board:
        for source in dict.fromkeys(arguments.models):
            fit = fit_on(board, source, {"n_ctx": CELL_PADDING}, limits_of(arguments).min_headroom)
            if not (largest := fit.max_n_ctx):
                raise JetsonError(f"{fit.model.name} fits {board.name} at no context: it needs {fit.sum_text()}")
            # At the very limit, the first busy day would turn the test red.
            spare = largest if largest == fit.model.layout.n_ctx_train else largest // 2 // CELL_PADDING * CELL_PADDING
            n_ctx = min(_USUAL_CONTEXT, spare or largest)
            name = _literal(fit.model.name.removesuffix(".gguf"))
            lines.append(f"    pytest.param({_expression(source, output)}, {n_ctx}, id={name}),\n")
            told.append(f"{fit.model.name}: n_ctx={n_ctx} (up to {largest} fits {board.name})")
    relative = any("(HERE / " in line for line in lines)
    imports, here = ("from pathlib import Path\n\n", "HERE = Path(__file__).parent\n") if relative else ("", "")
    write_text(output, _SUITE.format(imports=imports, here=here, models="".join(lines)))
    print(*told, f"wrote {output}. Next: pytest {output} --jetson-save", sep="\n")
    return 0


def _expression(source: str, output: Path) -> str:
    if source.startswith((*SCHEMES, "/", "~")):
        return _literal(source)
    return f"HERE / {_literal(os.path.relpath(source, output.parent))}"


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
