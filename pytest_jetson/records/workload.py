"""What gates, files and reports need to know of any workload. Each kind is a file in workloads/."""

from typing import ClassVar

from pytest_jetson.records.metrics import METRICS, Metric
from pytest_jetson.records.prompts import Prompt


class Workload:
    """A kind is a frozen dataclass that makes fields of the counts that it uses. The rest keep these values."""

    method: ClassVar[str] = ""  # its name in files
    may_stall: ClassVar[bool] = True  # whether a sample that is far from the others may be the machine's doing
    n_prompt: int = 0
    n_gen: int = 0
    n_depth: int = 0
    repetitions: int = 1  # requests in a round, or repetitions of a soak
    duration_s: float | None = None
    concurrency: int = 1  # requests in flight
    prompts: tuple[Prompt, ...] = ()  # of a chat, in the order in which a round sends them
    prompts_digest: str | None = None
    prompt_cache: bool = False

    @property
    def phase_tokens(self) -> dict[str, int]:
        """The phases that are timed, each with the tokens that its energy is divided by."""
        return {}

    @property
    def gated(self) -> tuple[Metric, ...]:
        """What is compared with a reference. A workload with nothing here needs no baseline."""
        phases = self.phase_tokens
        return tuple(metric for metric in METRICS.values() if metric.phase in phases)

    @property
    def identity(self) -> dict[str, object]:
        """What a baseline must share with it."""
        return {"method": self.method, **vars(self)}

    @property
    def default_name(self) -> str:
        load = f"c{self.concurrency}" if self.concurrency > 1 else ""
        return "-".join(filter(None, (self.method, self.counts_text, load)))

    @property
    def counts_text(self) -> str:
        counts = {"pp": self.n_prompt, "tg": self.n_gen, "d": self.n_depth}
        return "-".join(f"{label}{count}" for label, count in counts.items() if count)

    @property
    def decode_depth(self) -> int:
        """Tokens in the cache when decoding starts."""
        return self.n_depth

    @property
    def context_needed(self) -> int:
        return max(self.n_depth + self.n_prompt, self.decode_depth + self.n_gen)
