"""Real offloading without a GPU: llama.cpp's Vulkan back end on Mesa's software driver."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.lab import LOAD

VISIBLE = "GGML_VK_VISIBLE_DEVICES"


@pytest.fixture
def program(tools, need, monkeypatch):
    """Finds a program of the build with Vulkan, and shows it the software device, which it passes over by default."""
    drivers = Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json")
    monkeypatch.setenv("VK_DRIVER_FILES", str(need(next(drivers, None), "mesa-vulkan-drivers is not installed")))
    monkeypatch.setenv(VISIBLE, "0")
    # Compiling the shaders takes a minute, so they are kept beside the build.
    monkeypatch.setenv("MESA_SHADER_CACHE_DIR", str(tools("b9222", "llama-bench").parents[2] / "shaders"))
    return lambda kind: tools("b9222", kind)


@pytest.fixture
def gate(lab, program):
    def run(kind, layers, *options, n_prompt=0):
        lab.test(f"{LOAD[:-1]}, n_gpu_layers={layers}).measure({n_prompt}, 2)")
        lab.board("orin-nano-super", rails=False)  # Phases are not repeated for a power sensor.
        return lab.gate(f"--jetson-engine={kind}:{program(kind)}", *options)

    return run


def placement(ran):
    load = ran.results[0]["measurement"]["load"]
    return load["device"], load["gpu_layers"], load["kv_gpu_share"]


def changed(ran):
    return {change["what"]: (change["old"], change["new"]) for change in ran.results[0]["changed"]}


def test_a_lost_device_is_one_finding_that_names_the_back_end(gate, monkeypatch):
    saved = gate("llama-server", -1, "--jetson-save", n_prompt=64).green()
    measurement = saved.results[0]["measurement"]
    assert placement(saved) == ("Vulkan0", 3, 1.0)
    assert len(measurement["long_fingerprint"]) == 8 and measurement["long_fingerprint"] != measurement["fingerprint"]
    monkeypatch.delenv(VISIBLE)
    lost = gate("llama-server", -1, n_prompt=64).red("cpu-fallback").says("device Vulkan0 -> CPU")
    assert len(lost.results[0]["findings"]) == 1 and next(iter(changed(lost))) == "device"
    # Measured all the same, the CPU's kernels predict what the GPU's did, after both prompts.
    waived = gate("llama-server", -1, "--jetson-waive=cpu-fallback", n_prompt=64)
    assert waived.results[0]["measurement"]["long_fingerprint"] and "wrong-output" not in waived.codes
    assert [finding["code"] for finding in waived.results[0]["findings"]].count("cpu-fallback") == 1


@pytest.mark.parametrize(("layers", "expected"), [(2, ("Vulkan0", 2, 0.5)), (0, ("CPU", 0, 0))])
def test_fewer_layers_are_green_where_they_were_asked_for(gate, layers, expected):
    assert placement(gate("llama-bench", layers, "--jetson-save").green()) == expected


def test_a_cache_that_stays_on_the_cpu_is_a_fallback_without_a_baseline(lab, program):
    (wrapper := lab.path / "wrapper").write_text(f'#!/bin/sh\nexec {program("llama-server")} "$@" --no-kv-offload\n')
    wrapper.chmod(0o755)
    lab.test(f"{LOAD[:-1]}, n_gpu_layers=-1).measure(0, 2)")
    ran = lab.gate(f"--jetson-engine=llama-server:{wrapper}", "--jetson-save").red("cpu-fallback")
    assert placement(ran.says("0% of the KV cache is on the GPU")) == ("Vulkan0", 3, 0) and not lab.baselines


def test_compare_sees_a_lost_device_that_llama_benchs_columns_hide(program, tiny, cli, tmp_path, monkeypatch):
    for name, visible in ("old", "0"), ("new", " "):
        monkeypatch.setenv(VISIBLE, visible)
        with (tmp_path / name).open("w") as file:
            argv = [program("llama-bench"), "-m", tiny.path, *["-p", "0", "-n", "2", "-r", "2", "-t", "1", "-fa", "1"]]
            subprocess.run(argv, stdout=file, stderr=file, check=True)
    said = cli("compare", tmp_path / "old", tmp_path / "new", "--json")
    assert said.status == 1 and "cpu-fallback" in said.codes and "Found 0 Vulkan devices" in said.out


def test_the_hardware_check_does_not_pass_where_no_engine_has_a_gpu(program, monkeypatch):
    monkeypatch.delenv(VISIBLE)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    script = Path(__file__).parents[2] / "benchmarks/hardware.py"
    argv = [sys.executable, script, f"--programs={program('llama-bench').parent}"]
    ran = subprocess.run(argv, capture_output=True, text=True)
    assert ran.returncode == 2 and ran.stderr.count("not checked: it sees no GPU") == 3
