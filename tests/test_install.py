"""The package as a user gets it, outside the checkout."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[1]
EXAMPLE = """
import pytest, pytest_jetson

@pytest.mark.jetson(decode_tolerance="3%", min_headroom="1GiB")
def test_qwen(load_gguf):
    assert "user-venv" in pytest_jetson.__file__
    model = load_gguf("models/model.gguf", n_ctx=4096)
    result = model.measure(n_prompt=512, n_gen=128)
    assert result.decode.tok_s > 0
"""


def run(*argv, cwd):
    done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_runs_the_example(tmp_path, tiny, need, way):
    uv, source = need(shutil.which("uv"), "uv is not installed"), tmp_path / "source"
    shutil.copytree(PROJECT / "pytest_jetson", source / "pytest_jetson")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(PROJECT / name, source)
    if way == "wheel":
        run(uv, "build", "-q", "--wheel", cwd=source)
        (package,) = source.glob("dist/*.whl")
    else:
        for words in ["init"], ["add", "."], ["commit", "-m", "copy"]:
            run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *words, cwd=source)
        package = f"git+file://{source}"
    venv, suite = tmp_path / "user-venv", tmp_path / "suite"
    run(uv, "venv", "-q", "--python", sys.executable, venv, cwd=tmp_path)
    run(uv, "pip", "install", "-q", "--no-deps", "--python", venv, package, cwd=tmp_path)
    # The dependencies are borrowed, to spare another build of llama.cpp.
    (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (suite / "models").mkdir(parents=True)
    shutil.copy(tiny.path, suite / "models/model.gguf")
    (suite / "test_llm.py").write_text(EXAMPLE)
    options = "--jetson-sim=orin-nano-super", "--jetson-mode=15W", "--jetson-save", "--jetson-rounds=1"
    out = run(venv / "bin/python", "-m", "pytest", *options, "--jetson-json=run.json", cwd=suite)
    assert "1 passed" in out and "68.3 GB/s" in out
    assert "<h2>Memory budget</h2>" in run(venv / "bin/pytest-jetson", "report", "run.json", cwd=suite)


def test_an_option_selects_the_device_suite_and_a_bare_run_leaves_it_out(tiny, tmp_path):
    assert "tests/device" not in run(sys.executable, "-m", "pytest", "--collect-only", "-q", cwd=PROJECT)
    options = "--jetson-sim=agx-thor", f"--jetson-model={tiny.path}", f"--jetson-baselines={tmp_path}"
    out = run(sys.executable, "-m", "pytest", *options, "--jetson-save", "--jetson-rounds=1", cwd=PROJECT)
    assert "collected 1 item" in out and "test_throughput[tiny]" in out
    # One round a side can decide nothing, which this suite waives off a real Jetson.
    out = run(sys.executable, "-m", "pytest", *options, "--jetson-rounds=1", cwd=PROJECT)
    assert "inconclusive (waived)" in out and "tolerance 30%" in out
