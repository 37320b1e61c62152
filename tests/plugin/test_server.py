"""jetson_server, on real llama-server and on the stand-ins for vLLM and Docker."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from pytest_jetson.engines.http_client import free_port
from pytest_jetson.plugin import server as server_fixture
from tests.support import fake_docker, fake_vllm
from tests.support.images import write_red_circle
from tests.support.lab import is_alive, wait_for
from tests.support.projector import write_projector

VLLM = f"{fake_vllm.COMMAND} --itl-ms 30 --port {{port}}"
CONTAINER = f"docker run --rm --runtime nvidia --network host IMAGE {VLLM}"
SMALL = "request(16, 4, n_requests=2)"
# Speeds here are this machine's, so only a change of several times is judged.
LENIENT = "--jetson-latency-tolerance=90%", "--jetson-energy-tolerance=90%", "--jetson-waive=inconclusive"


@pytest.fixture
def containers(lab, monkeypatch):
    return fake_docker.install(lab.path, monkeypatch)


@pytest.fixture
def llama_server(tools, tiny):
    return f"{tools('b9222', 'llama-server')} -m {tiny.path} -c 1024 -np 1 -t 1 --port {{port}}"


def serve(lab, *arguments, call=SMALL, **keywords):
    typed = ", ".join([*map(repr, arguments), *(f"{name}={value!r}" for name, value in keywords.items())])
    lab.test(f"jetson_server({typed}).{call}", fixtures="jetson_server")


def changes(ran):
    return {change["what"]: (change["old"], change["new"]) for change in ran.results[0]["changed"]}


def test_a_worse_flag_is_red_and_named_by_baseline_and_live(lab, llama_server):
    call, worse = "request(160, 8, n_requests=5)", f"{llama_server} --ubatch-size 1"
    serve(lab, llama_server, call=call, gguf="synthetic:tiny")
    saved = lab.run("--jetson-save", "--jetson-rounds=3", *LENIENT)
    assert saved.results[0]["measurement"]["environment"]["llama.cpp"] == "3c585b3" and "ceiling_tok_s" in saved.metrics
    # Whether its speed is green too depends on this machine, and is for benchmarks/server_gate.py to say.
    unchanged = lab.gate("--jetson-waive=inconclusive,latency-higher,energy-higher")
    assert saved.status == unchanged.status == 0 and changes(unchanged) == {}, unchanged.out
    # The flag costs ten times the time. A baseline without this machine's noise keeps that from being undecided.
    fields = json.loads(lab.baselines[0].read_text())
    fields["samples"] = {name: [min(values)] * 5 for name, values in fields["samples"].items()}
    lab.baselines[0].write_text(json.dumps(fields))
    for keywords in {"gguf": "synthetic:tiny"}, {"against": llama_server}:
        serve(lab, worse, call=call, **keywords)
        ran = lab.run("--jetson-rounds=6", "--jetson-waive=inconclusive", "--jetson-energy-tolerance=90%")
        assert ran.status == 1 and "latency-higher" in ran.codes, ran.out
        assert changes(ran) == {"--ubatch-size": ("unset", "1")} and "--ubatch-size" in ran.failures


def test_only_a_server_that_speculates_may_pass_the_ceiling(lab, monkeypatch):
    monkeypatch.setattr("pytest_jetson.gates.ceiling._LARGER_THAN_CACHE", 0)
    for flag, codes in ("", {"above-ceiling"}), ("--speculative-config={}", set()):
        serve(lab, f"{VLLM} {flag}", gguf="synthetic:tiny")
        assert lab.gate("--jetson-save", "--jetson-bandwidth=0.001").codes - {"no-baseline"} == codes


def test_a_repeated_image_is_encoded_again(lab, llama_server):
    write_red_circle(lab.path / "circle.png")
    command = f"{llama_server} --mmproj {write_projector(lab.path / 'projector.gguf')} > server.log 2>&1"
    prompt = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "circle.png"}}]}]
    serve(lab, command, call=f"chat([{prompt}] * 3, 4)")
    assert lab.gate("--jetson-save").green().metrics["cached_tokens"] == 0
    assert (lab.path / "server.log").read_text().count("image processed in") == 1 + 3  # with the warm-up's


def test_the_example_suite_runs_in_containers_and_leaves_none(lab, containers, monkeypatch):
    shutil.copy(Path(__file__).parents[2] / "examples/servers/test_server.py", lab.path / "test_llm.py")
    monkeypatch.setenv("SERVER", f"{CONTAINER} --itl-ms=0.1 --chat-itl-ms=80")
    results = lab.gate("--jetson-save").green().results
    names = ["request-pp2048-tg128", "request-pp2048-tg128-c8", "chat-tg32-cached"]
    assert [result["name"] for result in results] == names and len(lab.baselines) == 3 and containers() == []
    assert all({"throughput_tok_s", "headroom_mib"} <= result["metrics"].keys() for result in results)
    assert results[0]["measurement"]["environment"]["vLLM"] == "0.19.0"


def test_a_running_server_is_measured_and_left_running_and_its_key_is_kept_out(lab, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-very-secret")
    with fake_vllm.serving("--api-key=sk-very-secret") as server:
        serve(lab, url=f"{server.url}/v1", call="soak(repetitions=10, n_gen=3)")
        ran = lab.gate("--jetson-waive=droop,inconclusive")
        assert ran.status == 0 and ran.metrics["repetitions"] == 10
        assert any("already running" in remark for remark in ran.results[0]["remarks"])
        serve(lab, url=server.url, model="org/other")
        wrong = lab.gate("--showlocals").red().says("no model 'org/other'. It has org/model")
        server.options.api_key = "another"
        refused = lab.gate().red("request-failed").says("HTTP 401: Unauthorized", "OPENAI_API_KEY")
    assert all("very-secret" not in each.out + json.dumps(each.record) for each in (ran, wrong, refused))


def test_a_key_that_a_started_server_prints_reaches_no_file(lab, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "sk-very-secret")
    monkeypatch.setenv("XDG_CACHE_HOME", str(lab.path / "cache"))
    monkeypatch.setattr("pytest_jetson.engines.connection._LAST_WORDS_S", 30)
    serve(lab, f'echo "error: $VLLM_API_KEY" && {VLLM} --fault=dies')
    ran = lab.gate("--jetson-html=report.html").red("engine-crashed").says("illegal memory access", "error: ***")
    files = [path for path in lab.path.rglob("*") if path.is_file() and ".board" not in str(path)]
    assert "very-secret" not in ran.out and not [path for path in files if b"very-secret" in path.read_bytes()]


def test_the_board_says_nothing_of_another_machines_server(lab, monkeypatch):
    monkeypatch.setattr(server_fixture, "is_this_machine", lambda _: False)
    with fake_vllm.serving("--itl-ms=30") as server:
        serve(lab, url=server.url)
        ran = lab.save().red("unmonitored").says("on another machine, so throttled is not checked")
        assert "ttft_p50_ms" in ran.metrics and not {"headroom_mib", "peak_temp_c", "request_w"} & ran.metrics.keys()
        assert lab.save("--jetson-waive=unmonitored").status == 0 and len(lab.baselines) == 1


def test_servers_that_fail_are_explained_and_lose_no_other_result(lab, containers):
    commands = {
        "exits": "echo 'ValueError: less than desired GPU memory utilization' {port}; exit 1",
        "terminal": CONTAINER.replace("--rm", "-it"),
        "silent": "sleep 600 # {port}",
        "chatty": "while echo 'Uvicorn running on another port'; do sleep 0.1; done # {port}",
        "long": f"{VLLM} --max-model-len 18",
        "detached": CONTAINER.replace("--rm", "-d"),
    }
    lab.suite(f"""
        timeouts = dict(silent="0.4s", chatty="3s")
        @pytest.mark.parametrize("command", [
            pytest.param(command, id=name, marks=pytest.mark.jetson(stall_timeout=timeouts.get(name, "300s")))
            for name, command in {commands}.items()
        ])
        def test_it(jetson_server, command, monkeypatch):
            if "Uvicorn" in command:
                monkeypatch.setattr("pytest_jetson.engines.server.process._STALLS_TO_START", 1.2)
            jetson_server(command).{SMALL}
    """)
    ran = lab.gate("--jetson-save")
    codes = [[finding["code"] for finding in result["findings"]] for result in ran.results]
    assert codes == [["load-failed"]] * 2 + [["engine-hung"]] * 2 + [["request-failed"], []], ran.out
    ran.says("less than desired", "not a TTY", "0.4 s without output", "after 3.6 s", "on another port", "is 18 tokens")
    assert len(lab.baselines) == 1 and containers() == []


def test_what_cannot_be_meant_is_an_error_and_stops_nothing(lab):
    with fake_vllm.serving() as other:
        calls = {
            "": "needs a command",
            "'llama-server -m x'": "put {port} in the command",
            f"{other.url!r}": "pass url=",
            f"url={other.url!r}, stop='touch stopped'": "is never stopped",
            f"{VLLM!r}, url={other.url!r}, stop='touch stopped'": f"another server listens at {other.url}",
            f"url='127.0.0.1:{free_port()}'": "cannot be reached",
        }
        lab.suite("\n".join(f"def test_{n}(jetson_server): jetson_server({c}).{SMALL}" for n, c in enumerate(calls)))
        assert lab.gate().says(*calls.values(), "6 failed").status == 1
    assert not other.bodies and not (lab.path / "stopped").exists()


def test_the_watchdog_ends_only_a_server_that_we_started(lab):
    lab.sim.set_memory(100)
    serve(lab, VLLM)
    lab.gate().red("wont-fit", "headroom-low").says("the watchdog ended the engine with 100 MiB left")
    with fake_vllm.serving("--itl-ms=30") as server:
        serve(lab, url=server.url)
        assert "ttft_p50_ms" in lab.gate().red("headroom-low", "no-baseline").metrics


def test_a_result_is_not_resumed_once_the_servers_program_has_changed(lab):
    (script := lab.path / "serve").write_text(f'#!/bin/sh\nexec {fake_vllm.COMMAND} --itl-ms 30 "$@"\n')
    script.chmod(0o755)
    serve(lab, "./serve --port {port}")
    lab.gate("--jetson-save", "--jetson-resume").green()
    lab.gate("--jetson-save", "--jetson-resume").says("1 deselected")
    script.write_text("#!/bin/sh\nexit 1")
    lab.gate("--jetson-resume").red("load-failed")


def test_a_stop_command_ends_a_server_that_detached_and_its_failure_is_told(lab, containers):
    (lab.path / "start.sh").write_text(
        f"docker run -d --name llm-$1 IMAGE {fake_vllm.COMMAND} --itl-ms 30 --port $PORT"
    )
    serve(lab, "sh start.sh {port}", stop="docker rm -f llm-{port} gone", env={"PORT": "{port}"})
    (result,) = lab.gate("--jetson-save").green().results
    assert containers() == [] and any("No such container: gone" in remark for remark in result["remarks"])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_container_is_left_after_a_signal(lab, containers, cli, number):
    serve(lab, f"{CONTAINER} --log {lab.path}/served", call="soak('10min', n_gen=4)")
    process = lab.start()
    wait_for((lab.path / "served").exists)
    (container,) = containers()
    if number == signal.SIGKILL:  # as a CI runner does, to the whole tree but for the container
        children = subprocess.run(["pgrep", "-P", str(process.pid)], capture_output=True, check=True).stdout.split()
        process.send_signal(signal.SIGSTOP)
        for pid in children:
            os.killpg(int(pid), signal.SIGKILL)
    process.send_signal(number)
    lab.finish(process)
    if number == signal.SIGKILL:
        assert is_alive(container["pid"]) and "ended `docker run" in cli("restore").out
    assert not is_alive(container["pid"])
