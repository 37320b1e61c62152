import sys

import pytest

from tests.support.lab import MEASURE, is_alive

# It has a child outside its process group, and prints as a program with a buffered output does.
CAMERA = """
import os, pathlib, subprocess, time
child = subprocess.Popen(["sleep", "600"], start_new_session=True)
pathlib.Path("pids").write_text(f"{os.getpid()} {child.pid}")
print("x" * 200_000)
print("camera \\x1b[1mready\\x1b[0m")
while not os.path.exists("unplug"):
    time.sleep(0.01)
raise SystemExit("no such device")
"""
START = f"jetson_beside([{sys.executable!r}, '-E', pathlib.Path('camera.py').absolute()], ready='camera ready')"
FIGURE = "jetson_benchmark.figure('fps', [30, 30], better='higher')"
UNPLUG = """
import pathlib
pathlib.Path('unplug').touch()
while pathlib.Path('/proc', pathlib.Path('pids').read_text().split()[0]).exists(): time.sleep(0.01)
time.sleep(1.5)
"""
FIXTURES = "load_gguf, jetson_beside, jetson_benchmark"


@pytest.fixture
def pids(lab):
    (lab.path / "camera.py").write_text(CAMERA)
    return lambda: [int(pid) for pid in (lab.path / "pids").read_text().split()]


def test_a_program_beside_is_identity_may_load_the_gpu_and_is_ended(lab, pids):
    lab.test(START, "sim.set_gpu(0.8)", MEASURE, "sim.set_gpu(0)", fixtures=FIXTURES)
    saved = lab.gate("--jetson-save").green()
    assert saved.results[0]["measurement"]["beside"] == ["python -E camera.py"]
    assert not any(map(is_alive, pids()))
    lab.test(MEASURE)
    lab.gate().red("baseline-mismatch").says("programs beside `python -E camera.py` -> none")


def test_a_gpu_that_was_busy_before_it_started_is_still_board_busy(lab, pids, monkeypatch):
    monkeypatch.setattr("pytest_jetson.measure.lease._IDLE_WAIT_S", 0)
    lab.sim.set_gpu(0.8)
    lab.test(START, FIGURE, fixtures=FIXTURES)
    lab.save().red("board-busy")
    assert not (lab.path / "pids").exists()


def test_a_program_that_ends_during_a_round_ends_the_measurement(lab, pids):
    lab.steer(at_load=UNPLUG)
    lab.test(START, MEASURE, fixtures=FIXTURES)
    lab.save().red("beside-ended").says("exited with status 1 before the test ended", "no such device")
    assert lab.loads == 1 and not lab.baselines and not any(map(is_alive, pids()))


@pytest.mark.parametrize("lines", [(f"exec({UNPLUG!r})", FIGURE), (FIGURE, f"exec({UNPLUG!r})")])
def test_a_program_that_ends_at_any_time_in_the_test_is_red(lab, pids, lines):
    lab.test(START, *lines, fixtures=FIXTURES)
    ran = lab.save()
    assert ran.status == 1 and ran.failures.count("beside-ended:") == 1 and not lab.baselines


def test_a_program_that_never_gets_ready_is_quoted_without_its_key(lab):
    lab.suite("""
        @pytest.fixture
        def camera(jetson_beside):
            jetson_beside("no-such-camera --api-key hunter22", ready="up")
        def test_it(camera):
            pathlib.Path("ran").touch()
    """)
    ran = lab.run().red("beside-ended").says("status 127 before it printed 'up'", "no-such-camera: not found")
    assert not (lab.path / "ran").exists() and "hunter22" not in ran.out + str(ran.record)
    lab.test("jetson_beside('echo warming; sleep 600', ready='up')", fixtures=FIXTURES)
    ran = lab.run("--jetson-stall-timeout=3s").says("did not print 'up' within 3 s. It last printed: warming")
    assert ran.status == 1
