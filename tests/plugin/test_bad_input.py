import struct
import subprocess
import sys

import pytest

from tests.support.lab import LOAD, MEASURE


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--jetson-mode=30W"], "no mode '30W'. Its modes are 15W (id 0), 25W (id 1), MAXN_SUPER (id 2), 7W (id 3)"),
        (["--jetson-mode="], "no mode ''"),
        (["--jetson-sim=orin"], "The boards are orin-nano-super, "),
        (["--jetson-decode-tolerance=5"], "--jetson-decode-tolerance: expected a percentage"),
        (["-o", "jetson_min_headroom=512"], "the ini key jetson_min_headroom: expected a size with its unit"),
        (["-o", "jetson_decode_tolerence=1%"], "The nearest is jetson_decode_tolerance"),
        (["--jetson-rounds=5..3"], "--jetson-rounds: expected a count"),
        (["--jetson-waive=slow"], "no finding is called slow"),
        (["--jetson-engine=vllm"], "an engine is python[:INTERPRETER]"),
        (["--jetson-against=llama-bench:./missing"], "is not an executable file"),
        (["--jetson-against=python", "--jetson-save"], "cannot be used together"),
        (["--jetson-board-label=../up"], "names a folder"),
        (["--jetson-root=missing"], "is no board's root"),
        (["--jetson-bus-width=wide"], "expected a bus width"),
        (["--jetson-html=."], "it is a folder"),
        (["--jetson-baselines", ".engines"], "write --jetson-baselines=.engines"),
        (["--jetson-save", "--jetson-baselines=/proc/baselines"], "cannot write baselines in /proc/baselines"),
        (["-p", "xdist.plugin", "-n2"], "would share one GPU"),
    ],
)
def test_a_bad_option_stops_the_run_before_anything_is_touched(lab, options, message):
    (lab.path / "run.json").write_text('{"earlier": 1}')
    assert lab.run(*options).refused(message).record == {"earlier": 1}
    assert lab.sim.calls == [] and lab.loads == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("load_gguf('synthetic:tiny')", "n_ctx is required"),
        ("load_gguf('synthetic:tiny', n_ctx=0)", "n_ctx must be a whole number from 1"),
        ("load_gguf('synthetic:tiny', n_ctx=256, ngl=99)", "unknown keyword ngl"),
        ("load_gguf('synthetic:tiny', n_ctx=256, type_v='q8_0', flash_attn=False)", "needs flash_attn=True"),
        ("load_gguf('synthetic:huge', n_ctx=256)", "The shapes are tiny, 100m"),
        (f"{LOAD}.measure()", "needs a context of 512 tokens, and n_ctx is 256"),
        (f"{LOAD}.measure(0, 200, n_depth=100)", "needs a context of 300 tokens"),
        (f"{LOAD}.measure(0, 0)", "nothing to measure"),
        (f"{LOAD}.request(8, 1)", "n_gen must be a whole number from 2"),
        (f"{LOAD}.soak('long')", "duration: expected a duration"),
        (f"{LOAD}.soak(repetitions=6)", "repetitions must be a whole number from 10"),
        (f"{MEASURE}; {MEASURE}", "already has a measurement called 'pp32-tg16'"),
        ("load_gguf('missing.gguf', n_ctx=256)", "missing.gguf: there is no such file"),
        ("load_gguf('~nobody-here/m.gguf', n_ctx=256)", "there is no such file"),
        ("load_gguf('empty.gguf', n_ctx=256)", "the file is empty"),
        ("load_gguf('cut.gguf', n_ctx=256)", "the file is truncated"),
        ("load_gguf('pointer.gguf', n_ctx=256)", "Git LFS pointer"),
        ("load_gguf('absurd.gguf', n_ctx=256)", "its header claims 4,611,686,018,427,387,904 tensors"),
    ],
)
def test_a_bad_argument_fails_its_test_with_one_message(lab, tiny, line, message):
    files = {
        "empty": b"",
        "cut": tiny.path.read_bytes()[:-5000],
        "pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
        "absurd": b"GGUF" + struct.pack("<IQQ", 3, 2**62, 1),
    }
    for name, data in files.items():
        (lab.path / f"{name}.gguf").write_bytes(data)
    lab.test(line)
    ran = lab.gate("--jetson-save").red()
    assert message in ran.failures and len(ran.failures.splitlines()) == 1
    assert message in ran.results[0]["error"] and lab.baselines == []


@pytest.mark.parametrize(
    ("marker", "message"),
    [
        ("decode_tol='3%'", "decode_tol: no such limit"),
        ("max_droop=5", "max_droop: expected"),
        ("'3%'", "keywords only"),
    ],
)
def test_a_bad_marker_is_an_error_of_its_test(lab, marker, message):
    lab.test("pass", fixtures="jetson", marker=f"@pytest.mark.jetson({marker})")
    ran = lab.run()
    assert ran.status == 1 and message in next(ran.junit.iter("error")).text and message in ran.results[0]["error"]


def test_xdist_is_refused_without_any_option_too(lab):
    ran = lab.pytester.runpytest_subprocess("-p", "xdist.plugin", "-n1")
    assert ran.ret == 1 and "would share one GPU" in str(ran.stdout) and "INTERNALERROR" not in str(ran.stdout)


def test_a_run_that_does_not_use_us_imports_and_prints_nothing(lab):
    lab.pytester.makepyfile(
        test_llm="""
        import sys
        def test_other():
            ours = {name.removeprefix("pytest_jetson") for name in sys.modules if name.startswith("pytest_jetson")}
            assert ours == {"", *".errors .plugin .plugin.options .records .records.limits .records.units".split()}
            assert not {"numpy", "scipy", "llama_cpp", "gguf", "jsonschema"} & sys.modules.keys()
        """
    )
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], capture_output=True, text=True)
    assert done.returncode == 0 and "jetson" not in done.stdout, done.stdout


def test_help_lists_the_options(lab):
    lab.run("--help").says("--jetson-mode=MODE", "jetson_decode_tolerance", "(5%)")
