"""`jetson_benchmark`, on a clock that only the callable moves."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from pytest_jetson.errors import JetsonError
from pytest_jetson.workloads.own_code import Figure, in_blocks, positive_numbers

SUITE = """
clock = [0.0]
def timer():
    clock[0] += 1e-9
    return clock[0]

def detect(frame, scale=1):
    clock[0] += {ms} / 1000
    {meanwhile}
    return frame * scale

@pytest.mark.benchmark(timer=timer, max_time=0.1)
def test_it(jetson_benchmark):
    sim.set_power({{"VDD_IN": {watts}}})
    {body}
"""
CALL = "assert jetson_benchmark(detect, 3, scale=2) == 6"
THROTTLE = "sim.set_cooling('devfreq-17000000.gpu', 1)"


@pytest.fixture
def lab(lab):
    """No engine is used here, and each run would start this one to name it in the header."""
    (lab.path / ".engines/new").write_text("#!/bin/sh\n")
    return lab


def write(lab, ms=20, watts=10, body=CALL, meanwhile=""):
    lab.suite(SUITE.format(ms=ms, watts=watts, body=body, meanwhile=meanwhile))
    return lab


def figure(lab, value, options='better="higher"', before="pass"):
    samples = f"[{value} * x for x in (1, 1.001, 0.999)]"
    return write(lab, body=f"{before}; jetson_benchmark.figure('fps', {samples}, {options})")


def test_a_callable_is_gated_on_its_time_and_energy(lab):
    saved = write(lab).save("--benchmark-json=bench.json", "-W", "error").green()
    saved.says("a sample is the median of about", "calls in pytest's own process")
    expected = {"call_p50_ms": 20, "call_w": 10, "call_mj": 200}
    assert {name: saved.metrics[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    (row,) = json.loads((lab.path / "bench.json").read_text())["benchmarks"]
    assert row["stats"]["median"] == pytest.approx(0.02) and row["stats"]["rounds"] >= 10
    assert row["extra_info"]["mode"] == "25W"
    write(lab, ms=21).run().green()
    write(lab, ms=25, watts=8).run().red("latency-higher").says("call latency 25.0 ms against a baseline of 20.0")
    write(lab, watts=13).run().red("energy-higher").says("call energy 260.0 mJ against a baseline of 200.0")


def test_the_bindings_are_named_as_a_cause(lab, monkeypatch):
    for version, ms, run in ("0.3.1", 20, lab.save), ("0.3.2", 30, lab.gate):
        monkeypatch.setitem(sys.modules, "llama_cpp", SimpleNamespace(__version__=version))
        write(lab, ms=ms, watts=200 / ms)
        ran = run()
    ran.red("latency-higher").says("bindings 0.3.1 -> 0.3.2")


def test_pedantic_and_the_fixtures_attributes_work_in_each_mode(lab):
    lines = (
        "jetson_benchmark.group = 'vision'",
        "assert jetson_benchmark.pedantic(detect, (2,), rounds=3, iterations=2) == 2",
        "assert jetson_benchmark.metrics['call_p50_ms'] == pytest.approx(20) and not jetson_benchmark.findings",
        "assert jetson_benchmark.stats.stats.median == pytest.approx(0.02)",
    )
    write(lab, body="; ".join(lines)).save("--jetson-mode=15W,25W", "--benchmark-only").green().says("'vision'")
    assert len(lab.baselines) == 2


def test_throttled_calls_and_figures_are_red_and_never_saved(lab):
    write(lab, meanwhile=THROTTLE).save().red("throttled")
    lab.board("orin-nano-super")
    figure(lab, 30, before=THROTTLE).save().red("throttled")
    assert not lab.baselines


def test_calls_that_are_not_timed_are_not_green(lab):
    write(lab).save("--benchmark-disable").red("not-measured").says("--benchmark-enable")
    lab.suite("""
        def stream(): yield
        def test_lazy(jetson_benchmark): jetson_benchmark.pedantic(stream)
        def test_called(jetson_benchmark): jetson_benchmark(1)
        def test_twice(jetson_benchmark): jetson_benchmark.pedantic(time.sleep, [0.01]); jetson_benchmark(int)
        def test_raises(jetson_benchmark): jetson_benchmark(lambda: 1 / 0)
    """)
    causes = "its work is not timed", "its arguments, got 1", "one callable in a test", "ZeroDivisionError"
    lab.save().says("4 failed", *causes)
    assert not lab.baselines


def test_a_figure_is_gated_in_its_own_direction_and_tolerance(lab, cli):
    assert figure(lab, 30).save("-W", "error").green().metrics["fps"] == pytest.approx(30, rel=1e-4)
    (lab.path / "run.json").rename(lab.path / "old.json")
    figure(lab, 27, 'better="higher", tolerance="20%"').run().green().says("one of the 3 numbers")
    figure(lab, 30, 'better="lower"').run().red("baseline-mismatch").says("better higher -> lower")
    ran = figure(lab, 27).run("--jetson-html=report.html").red("figure-worse")
    ran.says("fps 27.0 against a baseline of 30.0 (-10.0%")
    assert "fps" in (lab.path / "report.html").read_text()
    compared = cli("compare", "old.json", "run.json")
    assert compared.status == 1 and "figure-worse" in compared.out


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        (30.0, "a list of numbers"),
        ("30", "a list of numbers"),
        (np.ones((2, 2)), "a list of numbers"),
        ([], "got 0"),
        ([30], "got 1"),
        (iter(lambda: 1, 0), "got more"),
        *[([30, bad], r"samples\[1\] is") for bad in (0, -1, float("nan"), float("inf"), True, "30", None)],
    ],
)
def test_bad_samples_name_the_cause(samples, cause):
    with pytest.raises(JetsonError, match=cause):
        positive_numbers(samples)


@pytest.mark.parametrize(
    ("name", "better"), [("", "higher"), ("a\nb", "higher"), ("headroom_mib", "higher"), ("fps", "more")]
)
def test_bad_figures_are_refused(name, better):
    with pytest.raises(JetsonError):
        Figure(name, better, 0.05)


def test_many_samples_become_blocks_of_neighbours():
    values = positive_numbers(np.repeat(np.arange(1, 21, dtype=np.float32), 50))
    assert in_blocks(values) == pytest.approx(list(range(1, 21))) and in_blocks([2, 8]) == pytest.approx([2, 8])


def test_max_watts_holds_for_calls_and_for_a_monitor(lab):
    write(lab, watts=12).save("--jetson-max-watts=11W").red("power-high").says("12.0 W during call")
    lab.test("with jetson_monitor(): time.sleep(3)", fixtures="jetson_monitor")
    lab.run("--jetson-max-watts=11").red("power-high").says("12.0 W during monitor")


def test_two_noisy_numbers_are_a_noisy_baseline_and_the_remedy_is_more_of_them(lab):
    lab.test("jetson_benchmark.figure('fps', [25, 35], better='higher')", fixtures="jetson_benchmark")
    lab.run("--jetson-save").green("noisy-baseline")
    lab.run().red("inconclusive").says("give more samples")


def test_an_async_generator_is_not_timed_without_its_work(lab):
    lab.test("async def stream(): yield 1", "jetson_benchmark(stream)", fixtures="jetson_benchmark")
    assert lab.save().says("its work is not timed").status == 1 and not lab.baselines
