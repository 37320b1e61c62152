"""The model leaves the page cache before a start on a GPU, and before any start whose time is gated."""

import json
import mmap

import pytest

from pytest_jetson.models import page_cache
from tests.support.lab import MEASURE, ON_GPU

GATED = "--jetson-load-tolerance=20%"


@pytest.fixture
def evictions(lab, monkeypatch):
    """For each, the number of loads that came before it."""
    seen = []
    monkeypatch.setattr(page_cache, "evict", lambda paths: seen.append(lab.loads) or True)
    lab.board("orin-nano-super", rails=False)
    lab.steer()
    return seen


def test_a_file_leaves_the_cache_unless_it_is_mapped(tmp_path):
    (path := tmp_path / "just-written").write_bytes(bytes(range(256)) * 65536)
    assert page_cache.evict([path])
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
        assert mapped[::4096] and not page_cache.evict([path])


def test_every_start_on_a_gpu_is_cold(lab, evictions):
    lab.test(MEASURE.replace("n_ctx=256", "n_ctx=256, n_gpu_layers=-1"))
    lab.steer(log=ON_GPU)
    assert lab.save().green().metrics["load_s"] > 0 and evictions == [0, 1]


def test_a_start_on_a_cpu_is_cold_only_where_it_is_gated(lab, evictions):
    assert "load_s" not in lab.save().green().metrics and not evictions
    lab.gate(GATED).red("unmonitored").says("the old side has no cold start", "--jetson-update")
    assert evictions == [2]
    baseline = json.loads(lab.baselines[0].read_text())
    baseline["samples"] = {name: values * 3 for name, values in baseline["samples"].items()} | {"load_s": [0.001] * 6}
    lab.baselines[0].write_text(json.dumps(baseline))
    lab.gate(GATED).red("load-slower").says("against a baseline of 0.001")


def test_engines_that_take_turns_each_start_alone_for_it(lab, evictions):
    lab.test(MEASURE.replace("n_prompt=32", "n_prompt=0"))
    options = "--jetson-rounds=2", "--jetson-waive=inconclusive,load-slower"
    [result] = lab.run(f"--jetson-against={lab.steer('old')}", GATED, *options).results
    assert len(result["measurement"]["samples"]["load_s"]) == 2
    assert "load_s" in [comparison["metric"] for comparison in result["comparisons"]]


def test_a_model_that_stays_in_the_cache_is_no_cold_start(lab, evictions, monkeypatch):
    monkeypatch.setattr(page_cache, "evict", lambda paths: False)
    ran = lab.gate("--jetson-save", GATED).red("unmonitored").says("no round had a cold start")
    assert "load_s" not in ran.metrics
