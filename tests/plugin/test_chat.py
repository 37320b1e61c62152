"""chat() and concurrency, on real llama-server."""

import json
from dataclasses import replace

import pytest

from pytest_jetson.records.evidence import Request
from pytest_jetson.records.findings import Refused
from pytest_jetson.workloads import latency
from tests.support.lab import LOAD

ROOMY = LOAD.replace("n_ctx=256", "n_ctx=1024")
RULES = {"role": "system", "content": "Be brief. " * 10}


@pytest.fixture
def engine(tools):
    return lambda build="b9222": f"--jetson-engine=llama-server:{tools(build, 'llama-server')}"


@pytest.mark.parametrize("build", ["b6191", "b9222"])
def test_the_cache_is_on_only_if_asked_for_and_no_prompt_is_recorded(lab, engine, build):
    prompts = [[RULES, {"role": "user", "content": question}] for question in ("Where is the box?", "Is it red?")]
    lab.test(f"model = {ROOMY}", f"model.chat({prompts}, 8)", f"model.chat({prompts}, 8, prompt_cache=True)")
    ran = lab.gate("--jetson-save", engine(build)).green()
    off, on = (result["metrics"] for result in ran.results)
    assert [result["name"] for result in ran.results] == ["chat-tg8", "chat-tg8-cached"]
    assert off["cached_tokens"] == 0 and len(RULES["content"]) < on["cached_tokens"] < on["prompt_tokens"] - 10
    assert off["ttft_p50_ms"] > 0 and off["itl_p50_ms"] > 0 and off["reply_tokens"] <= 8
    assert "the box" not in json.dumps(ran.record) + "".join(path.read_text() for path in lab.baselines)


def test_throughput_is_gated_under_concurrency(lab, engine):
    lab.test(f"{ROOMY}.request(16, 8, n_requests=4, concurrency=2)")
    lab.gate("--jetson-save", engine()).green()
    (result,) = lab.gate(engine()).results
    assert result["name"] == "request-pp16-tg8-c2"
    assert "throughput_tok_s" in {comparison["metric"] for comparison in result["comparisons"]}


def test_a_prompt_longer_than_the_context_and_an_image_without_a_projector_are_refused(lab, engine):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    lab.suite(f"""
        @pytest.mark.parametrize("content", ["long " * 99, [{image}]], ids=["long", "image"])
        def test_it(load_gguf, content):
            {LOAD}.chat([[{{"role": "user", "content": content}}]], 8)
    """)
    lab.gate(engine()).red("request-failed").says("exceeds the available context size", "mmproj")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("request(8, 8, concurrency=2)", "python takes one request at a time"),
        ("request(8, 8, concurrency=0)", "concurrency must be a whole number from 1 to 256"),
        ("request(8, 8, 4, concurrency=8)", "4 requests cannot keep 8 in flight"),
        ("chat(['hi'], prompt_cache='yes')", "prompt_cache must be True or False"),
    ],
)
def test_a_bad_load_is_a_clear_error(lab, call, message):
    lab.test(f"{LOAD}.{call}")
    lab.gate().red().says(message)


def test_the_figures_of_overlapping_and_bundled_replies():
    bundled = Request((1, 2, 3), 12, None, None, start_s=0, end_s=3, n_prompt=100, n_first=4)
    empty = Request((1,), 1, None, None, start_s=1, end_s=2, n_prompt=100)
    samples = latency.round_samples([bundled, empty], 0)
    assert samples == {"ttft_p50_ms": 1000, "latency_p50_ms": 2000, "itl_p50_ms": 250, "decode_tok_s": 4}
    assert latency.throughput_tok_s([bundled, empty]) == 13 / 3


def test_chunks_that_were_held_back_are_no_speed():
    held = Request((1, 1, 1.000001), 3, None, None, start_s=0, end_s=1, n_prompt=9)
    assert latency.round_samples([replace(held, decode_s=0.5)], 0)["itl_p50_ms"] == 250  # by the engine's clock
    with pytest.raises(Refused, match="came in one piece"):
        latency.round_samples([held], 0)
