"""`chat()`: the user's own prompts, through the chat template and sampling."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from pytest_jetson.engines.protocol import ServesChat, Session, Target
from pytest_jetson.errors import JetsonError
from pytest_jetson.records.evidence import Request
from pytest_jetson.records.metrics import Metric
from pytest_jetson.records.prompts import Prompt, digest
from pytest_jetson.records.settings import require_count
from pytest_jetson.workloads import latency
from pytest_jetson.workloads.protocol import Meter, Reading, Runnable, Turns, energy_of
from pytest_jetson.workloads.requests import check_concurrency, require_concurrency


@dataclass(frozen=True)
class Chat(Runnable):
    method = "chat"
    n_gen: int  # at most
    repetitions: int
    concurrency: int
    prompt_cache: bool
    prompts_digest: str | None
    prompts: tuple[Prompt, ...] = field(default=(), repr=False, compare=False)  # not in one read from a file

    @classmethod
    def of(cls, prompts: Sequence[Prompt], n_gen: int, concurrency: int, prompt_cache: bool) -> "Chat":
        require_count("n_gen", n_gen, 2)  # Inter-token latency takes two.
        require_concurrency(concurrency)
        if not isinstance(prompt_cache, bool):
            raise JetsonError(f"prompt_cache must be True or False, got {prompt_cache!r}")
        sent = tuple(prompts) * math.ceil(concurrency / len(prompts))
        return cls(n_gen, len(sent), concurrency, prompt_cache, digest(prompts), sent)

    @property
    def phase_tokens(self) -> dict[str, int]:
        return {"request": self.n_gen}

    @property
    def gated(self) -> tuple[Metric, ...]:
        """Another build may give a longer or shorter reply, which moves latency, throughput and energy a token."""
        by_length = {"latency_p50_ms", "throughput_tok_s", "request_mj_per_token"}
        return tuple(metric for metric in super().gated if metric.name not in by_length)

    @property
    def identity(self) -> dict[str, object]:
        return {name: value for name, value in super().identity.items() if name != "prompts"}

    @property
    def default_name(self) -> str:
        return f"{super().default_name}-cached" if self.prompt_cache else super().default_name

    def check(self, target: Target) -> None:
        if not issubclass(target.session_type, ServesChat):
            raise JetsonError(f"{target.kind} cannot chat. Use the python or llama-server engine")
        check_concurrency(self.concurrency, target)

    def run(self, session: Session, meter: Meter) -> Reading:
        assert isinstance(session, ServesChat)
        requests = []
        with meter.phase("request"):
            if self.concurrency > 1:
                meter.say(f"{self.repetitions} prompts, {self.concurrency} at a time")
                requests = session.chat(self.prompts)
            else:
                for number, prompt in enumerate(self.prompts, 1):
                    meter.say(f"prompt {number} of {self.repetitions}")
                    requests += session.chat([prompt])
        reading, tok_s = self._reading(requests), latency.throughput_tok_s(requests)
        power = energy_of("request", tok_s, latency.first_and_last(requests), meter)
        return replace(reading, samples={**reading.samples, "throughput_tok_s": tok_s}, power=power)

    def run_untimed(self, session: Session, meter: Meter) -> Reading:
        return self.run(session, meter)

    def run_in_turns(self, turns: Turns, wanted: Collection[str]) -> tuple[Reading, Reading]:
        old, new = turns.chats(self.prompts)
        return self._reading(old), self._reading(new)

    def pooled_figures(self, readings: Sequence[Reading]) -> dict[str, float]:
        if not (requests := [request for reading in readings for request in reading.requests]):
            return {}
        return latency.pooled_figures(requests, 0) | {
            "prompt_tokens": fmean(request.n_prompt for request in requests),
            "cached_tokens": fmean(request.n_cached for request in requests),
            "reply_tokens": fmean(request.n_gen for request in requests),
        }

    def _reading(self, requests: Sequence[Request]) -> Reading:
        samples = latency.round_samples(requests, 0)
        if any(prompt.has_image for prompt in self.prompts):  # An engine's prefill time includes the encoding.
            samples.pop("prefill_tok_s", None)
        return Reading(samples, finite=all(request.finite for request in requests), requests=tuple(requests))
