"""Models and engines for which the usual bounds on output and speed do not hold."""

from dataclasses import replace

import pytest

from pytest_jetson.engines.llama_cpp.log import read_load
from pytest_jetson.records.evidence import Prediction
from pytest_jetson.records.settings import Settings
from pytest_jetson.workloads.requests import Requests
from tests.support import made_up

LOGPROBS = tuple(-1.0 - rank / 4 for rank in range(12))
USUAL = Prediction(tuple(range(12)), LOGPROBS)
UNRELATED = Prediction(tuple(range(100, 112)), LOGPROBS)


def judged(predictions, has_experts):
    model = replace(made_up.measurement().model, has_experts=has_experts)
    return made_up.result(made_up.measurement(fingerprint=(USUAL,) * 8), fingerprint=predictions, model=model)


def codes(result):
    return {finding.code for finding in result.findings}


@pytest.mark.parametrize(
    "predictions",
    [(USUAL,) * 5 + (UNRELATED,) * 3, (Prediction(USUAL.tokens, tuple(value - 0.97 for value in LOGPROBS)),) * 8],
    ids=["three positions rerouted", "all moved by 0.97"],
)
def test_a_mixture_of_experts_is_not_failed_on_the_fixed_bound(predictions):
    assert codes(judged(predictions, has_experts=False)) == {"wrong-output"}
    mixture = judged(predictions, has_experts=True)
    assert not codes(mixture) and any("checked for garbage only" in remark for remark in mixture.remarks)


def test_garbage_from_a_mixture_of_experts_still_fails():
    assert codes(judged((UNRELATED,) * 8, has_experts=True)) == {"wrong-output"}


@pytest.mark.parametrize(
    ("flags", "log", "expected"),
    [
        ("", "", {"above-ceiling"}),
        ("--spec-type none", "", {"above-ceiling"}),
        ("--parallel 4", "", {"above-ceiling"}),  # Empty slots make no request faster.
        ("-md draft.gguf", "", set()),
        ("--spec-type ngram-mod", "", set()),
        ("", "srv load_model: loading draft model 'draft.gguf'", set()),
    ],
)
def test_only_speculation_lets_one_request_pass_the_ceiling(flags, log, expected):
    settings = Settings(4096, 0, engine_args=tuple(flags.split()))
    result = made_up.result(decode=(80.0, 80.1, 79.9), settings=settings, load=read_load(log))
    assert codes(result) - {"unmonitored"} == expected


def test_requests_in_one_batch_may_together_pass_the_ceiling():
    samples = {"decode_tok_s": (30.0, 30.1, 29.9), "throughput_tok_s": (200.0, 201.0, 199.0)}
    result = made_up.result(workload=Requests(512, 128, 16, concurrency=8), samples=samples)
    assert result.metrics["throughput_tok_s"] > result.metrics["ceiling_tok_s"] and "above-ceiling" not in codes(result)
