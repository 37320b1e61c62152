"""The `llama-server` engine: our own server on a free loopback port, with one slot and no prompt cache."""

import math
import re
import secrets
from functools import cached_property
from itertools import pairwise
from typing import Any

from pytest_jetson.engines.child import WARM_UP, Child
from pytest_jetson.engines.connection import Connection
from pytest_jetson.engines.devices import Devices
from pytest_jetson.engines.http_client import LOOPBACK, Client, Stream, free_port
from pytest_jetson.engines.llama_cpp.flags import Program, clean_environment
from pytest_jetson.engines.llama_cpp.job import FINGERPRINT_POSITIONS, FINGERPRINT_TOP, Job, settings_in_effect
from pytest_jetson.engines.llama_cpp.log import enabled_features, read_load, read_settings
from pytest_jetson.engines.protocol import SAMPLING, ModelSpec, Supervision
from pytest_jetson.errors import JetsonError
from pytest_jetson.records.evidence import Fingerprints, Prediction, Request, Timing
from pytest_jetson.records.workload import Workload

_GREEDY = {"temperature": 0, "top_k": 1}
# A server sends no probabilities with half a UTF-8 character. It works them out before sampling, so this moves none.
_ONE_LETTER = {"grammar": 'root ::= "a"'}
_SPARE_CELLS = 3  # A prompt cannot be empty, and the server stops two cells short of a full context.


class LlamaServer:
    kind = "llama-server"

    def __init__(self, path: str) -> None:
        self.program = path
        self._program = Program(path, self.kind, "--port")
        self._log_flags: list[str] = []

    def identify(self) -> dict[str, str]:
        return self._build

    @cached_property
    def _build(self) -> dict[str, str]:
        return self._program.build(r"version: .*?\b([0-9a-f]{7,40})\)", "--version")

    def list_devices(self) -> Devices:
        return self._program.list_devices()

    def prepare(self, spec: ModelSpec) -> "ServerTarget":
        return ServerTarget(self, self._program, spec)

    def start(self, job: Job, supervision: Supervision) -> "ServerSession":
        session = self._launch(job, supervision)
        if session.load.weights_bytes is None and not self._log_flags:
            # Newer builds say where the model went only at level 4. In older ones that level logs every
            # token, and --help describes both alike, so only a start tells them apart.
            session.close()
            self._log_flags = ["-lv", "4"]
            session = self._launch(job, supervision)
        return session

    def _launch(self, job: Job, supervision: Supervision) -> "ServerSession":
        port = free_port()
        program = self._program
        argv = [
            program.path,
            *program.common_flags(job),
            *("-c", str(job.settings.n_ctx), "-tb", str(job.n_threads), "-np", "1"),
            *("--host", LOOPBACK, "--port", str(port)),
            # Left alone, newer servers shrink the settings to fit, and keep gigabytes of old prompts.
            *program.if_offered("--fit", "off"),
            *program.if_offered("--cache-ram", "0"),
            *program.if_offered("--no-context-shift"),
            *program.if_offered("--no-webui"),
            *self._log_flags,
        ]
        key = secrets.token_hex(16)
        env = clean_environment() | {"LLAMA_API_KEY": key}
        with Child(argv, supervision, env, chatter=b"GET /health").closed_on_error() as child:
            return ServerSession(child, job, port, key, self._build)


class ServerTarget:
    kind = LlamaServer.kind
    on_demand = True

    def __init__(self, engine: LlamaServer, program: Program, spec: ModelSpec) -> None:
        self._engine, self._program, self._spec = engine, program, spec
        self.session_type = ServerSession

    def identify(self) -> dict[str, str]:
        return self._engine.identify()

    def check(self, workload: Workload) -> None:
        self._program.verify()
        if workload.n_depth and workload.n_prompt:
            raise JetsonError("llama-server cannot time prefill at a depth with its prompt cache off. Pass n_prompt=0")
        if (needed := workload.context_needed + _SPARE_CELLS) > (n_ctx := self._spec.settings.n_ctx):
            raise JetsonError(f"llama-server needs n_ctx={needed} or more for this workload, got {n_ctx}")

    def start(self, workload: Workload, supervision: Supervision) -> "ServerSession":
        return self._engine.start(Job.of(self._spec, workload), supervision)


class ServerSession:
    def __init__(self, child: Child, job: Job, port: int, key: str, build: dict[str, str]) -> None:
        self._child, self._job, self._workload = child, job, job.workload
        client = Client(f"http://{LOOPBACK}:{port}", key)
        self._connection = Connection(client, child)
        child.on_line = self._follow_log
        self._connection.wait_until(lambda: client.status("/health") == 200)
        log = child.log
        self.load = read_load(log)
        features = re.search(r"system_info: [^|]*\|(.*)", log)
        self.environment = {
            **build,
            "build features": enabled_features(features[1] if features else ""),
            **settings_in_effect(job, self.load, **read_settings(log)),
        }

    def warm_up(self) -> None:
        self._complete(WARM_UP, max(self._job.warm_up_tokens, 1), 2, _GREEDY)

    def prefill(self) -> Timing:
        answer = self._complete("prefill", self._workload.n_prompt, 1, _GREEDY)
        return Timing(self._workload.n_prompt, _timings(answer)["prompt_ms"] / 1e3, answer.sent_s, answer.events[-1][0])

    def decode(self) -> Timing:
        # The first token comes from the prompt's logits, so one more is asked for than is timed.
        n_gen = self._workload.n_gen
        answer = self._complete("decode", max(self._workload.n_depth, 1), n_gen + 1, _GREEDY)
        arrivals = _arrivals(answer)
        gaps = tuple(b - a for a, b in pairwise(arrivals))
        return Timing(n_gen, _timings(answer)["predicted_ms"] / 1e3, arrivals[0], arrivals[-1], gaps)

    def request(self) -> Request:
        answer = self._complete("a request", self._workload.n_prompt, self._workload.n_gen, SAMPLING)
        arrivals = _arrivals(answer)
        return Request(
            arrivals_s=tuple(time_s - answer.sent_s for time_s in arrivals),
            n_gen=self._workload.n_gen,
            prefill_s=_timings(answer)["prompt_ms"] / 1e3,
            decode_s=_timings(answer)["predicted_ms"] / 1e3,
            start_s=answer.sent_s,
            end_s=arrivals[-1],
        )

    def fingerprints(self) -> Fingerprints:
        return self._job.fingerprints(self.predict)

    def predict(self, tokens: list[int]) -> tuple[Prediction, ...]:
        predictions = []
        for index, end in enumerate(range(max(len(tokens) - FINGERPRINT_POSITIONS + 1, 1), len(tokens) + 1)):
            # Here the cache is wanted: it sends each further token through the decode kernels.
            body = {"prompt": tokens[:end], "n_predict": 1, "n_probs": FINGERPRINT_TOP, "cache_prompt": index > 0}
            answer = self._post("the output check", body | _GREEDY | _ONE_LETTER)
            found = [p for _, chunk in answer.events for p in chunk.get("completion_probabilities", [])]
            if not found or "top_logprobs" not in found[0]:
                return ()
            top = found[0]["top_logprobs"]
            logprobs = (math.nan if entry["logprob"] is None else round(entry["logprob"], 3) for entry in top)
            predictions.append(Prediction(tuple(entry["id"] for entry in top), tuple(logprobs)))
        return tuple(predictions)

    def close(self) -> None:
        self._connection.close()

    def _complete(self, phase: str, n_prompt: int, n_predict: int, sampling: dict[str, Any]) -> Stream:
        body = {"prompt": self._job.tokens(n_prompt), "n_predict": n_predict, "cache_prompt": False, "ignore_eos": True}
        answer = self._post(phase, body | sampling)
        counts = _timings(answer).get("prompt_n"), _timings(answer).get("predicted_n")
        if counts != (n_prompt, n_predict):
            raise self._connection.refusal(
                f"read {counts[0]} tokens and wrote {counts[1]}, not the {n_prompt} and {n_predict} asked for"
            )
        return answer

    def _post(self, phase: str, body: dict[str, Any]) -> Stream:
        answer = self._connection.stream_one(phase, "/completion", body | {"stream": True}, body["n_predict"])
        if not _timings(answer):
            raise self._connection.refusal("ended its reply early")
        return answer

    def _follow_log(self, line: str) -> None:
        self._child.keep(line)
        if "prompt processing" in line:
            self._child.progressed()
        elif "warming up the model" in line:
            self._child.progressed(WARM_UP)


def _timings(answer: Stream) -> dict[str, Any]:
    timings: dict[str, Any] = answer.events[-1][1].get("timings", {}) if answer.events else {}
    return timings


def _arrivals(answer: Stream) -> list[float]:
    """When each token came. The closing chunk carries none."""
    return [time_s for time_s, chunk in answer.events if not chunk.get("stop")] or [answer.events[-1][0]]
