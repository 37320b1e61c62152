"""`request()`: what a user waits for, sampling included."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from pytest_jetson.engines.protocol import ServesRequests, Session, Target
from pytest_jetson.errors import JetsonError
from pytest_jetson.records.evidence import Request
from pytest_jetson.records.settings import require_count
from pytest_jetson.workloads import latency
from pytest_jetson.workloads.protocol import Meter, Reading, Runnable, Turns, energy_of


@dataclass(frozen=True)
class Requests(Runnable):
    method = "request"
    n_prompt: int
    n_gen: int
    repetitions: int

    def __post_init__(self) -> None:
        require_count("n_prompt", self.n_prompt, 1)
        require_count("n_gen", self.n_gen, 2)  # Inter-token latency takes two.
        require_count("n_requests", self.repetitions, 1)

    @property
    def phase_tokens(self) -> dict[str, int]:
        return {"request": self.n_gen}

    @property
    def decode_depth(self) -> int:
        return self.n_prompt

    def check(self, target: Target) -> None:
        if not issubclass(target.session_type, ServesRequests):
            raise JetsonError(f"{target.kind} cannot time requests. Use the python or llama-server engine")

    def run(self, session: Session, meter: Meter) -> Reading:
        assert isinstance(session, ServesRequests)
        requests = []
        with meter.phase("request"):
            for index in range(self.repetitions):
                meter.say(f"request {index + 1} of {self.repetitions}")
                requests.append(session.request())
        tok_s = sum(request.n_gen for request in requests) / sum(request.arrivals_s[-1] for request in requests)
        reading = self._reading(requests)
        samples = {**reading.samples, "request_tok_s": tok_s}
        return replace(reading, samples=samples, power=energy_of("request", tok_s, requests, meter))

    def run_untimed(self, session: Session, meter: Meter) -> Reading:
        return self.run(session, meter)

    def run_in_turns(self, turns: Turns, wanted: Collection[str]) -> tuple[Reading, Reading]:
        old, new = turns.requests(self.repetitions)
        return self._reading(old), self._reading(new)

    def pooled_figures(self, readings: Sequence[Reading]) -> dict[str, float]:
        return latency.pooled_figures([request for reading in readings for request in reading.requests], self.n_prompt)

    def _reading(self, requests: Sequence[Request]) -> Reading:
        finite = all(request.finite for request in requests)
        return Reading(latency.round_samples(requests, self.n_prompt), finite=finite, requests=tuple(requests))
