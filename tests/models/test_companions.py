"""Slots, a draft model and a projector in the budget."""

import json
from dataclasses import replace

import pytest

from pytest_jetson.models.header import Header
from pytest_jetson.models.layout import read_layout
from pytest_jetson.models.memory import estimate_budget
from pytest_jetson.records.settings import Settings
from pytest_jetson.records.units import MIB
from tests.support.projector import write_projector

ON_A_NANO = "--board=orin-nano-super", "--n-ctx=8192"


def test_the_cache_of_real_servers_with_several_slots(captures):
    cases = [case for case in json.loads((captures / "llm/kv-cases.json").read_text()) if case["n_seq_max"] > 1]
    assert {case["kv_unified"] for case in cases} == {True, False}
    for case in cases:
        flags = ("-np", str(case["n_seq_max"]), *(["-kvu"] if case["kv_unified"] else []))
        settings = Settings(case["n_ctx"], 0, n_ubatch=case["n_ubatch"], engine_args=flags)
        header, logged = Header(case["metadata"], ()), case["logged"]
        logged_mib = logged["kv_total_mib"] + (logged["recurrent"] or {"mib": 0})["mib"]
        assert estimate_budget(header, read_layout(header), settings).kv_bytes / MIB == pytest.approx(logged_mib, 0.01)


@pytest.mark.parametrize(
    ("flags", "cells"),
    [("", 1536), ("-np 4", 4 * 1536), ("-np 4 -kvu", 4 * 1024 + 512), ("-np -1", 4 * 1024 + 512), ("--swa-full", 8192)],
)
def test_each_slot_has_its_own_sliding_window(tiny, flags, cells):
    layout = replace(tiny.layout, layers=(replace(tiny.layout.layers[0], window=1024),))
    settings = Settings(8192, 0, engine_args=tuple(flags.split()))
    assert estimate_budget(tiny.header, layout, settings).kv_bytes == cells * 2 * 128 * 2


def test_a_draft_model_can_be_what_does_not_fit(cli):
    alone = "fit", "synthetic:tiny", *ON_A_NANO
    sizes = cli(*alone, "--json").json
    needed = sum(sizes[f"{part}_bytes"] for part in ("weights", "kv", "compute", "runtime"))
    tight = f"--min-headroom={(sizes['available_bytes'] - needed) // MIB - 1}MiB"
    assert cli(*alone, tight).status == 0
    said = cli(*alone, tight, "--engine-args=--model-draft synthetic:tiny --parallel 2")
    assert said.status == 1 and "+ draft model " in said.out and "each of the 2 slots holds 4096 tokens" in said.out


def test_a_draft_has_its_own_cache_types(cli):
    draft = cli("fit", "synthetic:tiny", *ON_A_NANO, "--type-k=q4_0", "--json").json
    flags = "--engine-args=-md synthetic:tiny -ctkd q4_0"
    both = cli("fit", "synthetic:100m", *ON_A_NANO, "--type-v=q8_0", flags, "--json").json
    assert both["draft_bytes"] == draft["weights_bytes"] + draft["kv_bytes"] + draft["compute_bytes"]


def test_a_projector_counts_with_its_buffer(cli, tmp_path):
    projector = write_projector(tmp_path / "mmproj.gguf")
    counted = cli("fit", "synthetic:tiny", *ON_A_NANO, f"--mmproj={projector}", "--json").json["projector_bytes"]
    assert counted / MIB == pytest.approx(0.25 + 0.14, abs=0.03)  # llama-server b9222's figures for this file


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--mmproj=absent.gguf", "the projector in mmproj: "),
        ("--engine-args=-md absent.gguf", "the draft model in engine_args: "),
        ("--engine-args=-c 512", "-c clashes with the keyword n_ctx"),
        ("--engine-args=-np many", "--parallel takes a whole number, got 'many'"),
        ("--engine-args=-np 0", "--parallel must be from 1 to 256"),
        ("--engine-args=-md", "-md has no value"),
    ],
)
def test_bad_input_to_fit_is_named(cli, option, message):
    said = cli("fit", "synthetic:tiny", *ON_A_NANO, option)
    assert said.status == 2 and message in said.err
