import csv
from dataclasses import replace

import pytest

from pytest_jetson.records.findings import Finding
from pytest_jetson.records.settings import Settings
from pytest_jetson.report.sweep import sweep_series
from pytest_jetson.workloads.phases import Phases
from tests.support.made_up import measurement, result


def cell(model, prompt, gen, mode, tok_s, tok_j):
    made = result(mode=mode, model=replace(measurement().model, name=model), workload=Phases(prompt, gen))
    return replace(made, metrics={"decode_tok_s": float(tok_s), "decode_tok_j": float(tok_j)} if tok_s else {})


def test_the_bonsai_studys_conclusions(captures):
    with (captures / "llm/tables/orin-nano-bonsai-four-modes.csv").open() as file:
        cells = [cell(m, int(p), int(g), *rest) for m, p, g, *rest in list(csv.reader(file))[1:]]
    series = {one.model: one for one in sweep_series(cells)}
    assert len(series) == 5
    for model, one in series.items():
        _, over_15w, over_25w = one.ratios
        assert (over_15w.slower, over_15w.faster, over_15w.median) == ("15W", "25W", pytest.approx(1.48, abs=0.015))
        assert over_25w.faster == one.fastest and one.fastest.startswith("MAXN") and 1.065 <= over_25w.median <= 1.125
        assert (one.headline_size, one.most_efficient) == ((2048, 512), "15W" if model == "Bonsai-8B" else "25W")
    assert "25W" not in series["Bonsai-8B"].at((256, 512)) and len(series["Bonsai-8B"].points) == 47


def test_cache_types_are_separate_series_and_a_throttled_cell_is_empty():
    cells = [
        result(mode=mode, settings=Settings(4096, 0, type_k=cache), found=[Finding("throttled", "")] * (mode == "7W"))
        for cache in ("f16", "q8_0")
        for mode in ("MAXN", "15W", "7W")
    ]
    plain, quantised = sweep_series(cells)
    assert (plain.model, quantised.model) == ("model.gguf type_k=f16", "model.gguf type_k=q8_0")
    assert plain.modes == ["7W", "15W", "MAXN"] and list(plain.at((512, 128))) == ["15W", "MAXN"]
