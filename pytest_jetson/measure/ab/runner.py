"""A live A/B: the old engine and the new, measured in one run and judged by their paired ratios."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from pytest_jetson.engines.llama_cpp.log import ran_out_of_memory
from pytest_jetson.gates.speed import GATED
from pytest_jetson.gates.verdict import judge
from pytest_jetson.measure.ab.interleave import Side, decode_turns, prefill_turns, request_turns
from pytest_jetson.measure.lease import wait_until_idle
from pytest_jetson.measure.rounds import Rounds
from pytest_jetson.measure.sampler import Sampler
from pytest_jetson.measure.sampling import attempt, conclude
from pytest_jetson.records.findings import Finding, Refused
from pytest_jetson.records.results import Result

_OF_THE_BOARD = {"throttled", "mode-changed", "board-busy", "board-hot"}
_FLATTERS_THE_NEW = {*_OF_THE_BOARD, "swapping", "wrong-output", "cpu-fallback"}


class _Crowded(Exception):
    """Memory ran out with both engines loaded, which is the fault of neither."""


def versus(old: Rounds, new: Rounds, found: list[Finding]) -> Result:
    limits = new.bench.limits
    in_turns = _can_take_turns(old, new)
    remarks = ["old and new took short turns" if in_turns else "old and new alternated whole rounds"]

    def undecided() -> set[str]:
        comparisons = judge(new.measurement(), old.measurement(), limits, final=False, live=True).comparisons
        return {comparison.metric for comparison in comparisons if comparison.verdict == "undecided"}

    def run_alone(watch: Sampler, sides: list[Rounds]) -> None:
        for rounds in sides:
            with _blaming(rounds is old):
                rounds.run(watch, keep_speed=not in_turns)

    def work(watch: Sampler) -> None:
        nonlocal in_turns
        for pair in range(limits.rounds.most):
            wanted = set(GATED) if pair < limits.rounds.least else undecided()
            if not wanted:
                return
            for rounds in (old, new):
                rounds.say(f"old against new, pair {pair + 1} of at most {limits.rounds.most}")
            # The process that starts first can run a percent slower, so that takes turns too.
            sides = [new, old] if pair % 2 else [old, new]
            # Memory, output and energy can be told apart only with one engine on the board.
            energy = {metric for metric in wanted if metric.endswith("_mj_per_token")}
            if not in_turns or pair == 0 or energy & new.samples.keys():
                run_alone(watch, sides)
            if in_turns and wanted - energy:
                try:
                    _run_in_turns(watch, sides, old, new, wanted, pair)
                except _Crowded as crowded:
                    in_turns = False
                    remarks[0] = f"old and new alternated whole rounds from pair {pair + 1} on, after {crowded}"
                    run_alone(watch, sides)

    ending = attempt(new, work)
    before = old.measurement()
    spoilt = [f for f in judge(before, None, limits).findings if f.code in _FLATTERS_THE_NEW and f.fails]
    found = [*found, *old.noted, *map(_of_the_old, spoilt)]
    result = conclude(new, before, found, ending, live=True)
    if before.engine != result.engine:
        remarks.append(f"the old engine is {before.engine}, so a difference may be between the two tools")
    return replace(result, remarks=(*result.remarks, *remarks))


def _can_take_turns(old: Rounds, new: Rounds) -> bool:
    one, other = old.subject, new.subject
    if not (one.engine.takes_turns and other.engine.takes_turns and one.fit and other.fit):
        return False
    return other.fit.room.shortfall_bytes(one.fit.budget.total_bytes + other.fit.budget.total_bytes) <= 0


def _run_in_turns(
    watch: Sampler, sides: list[Rounds], old: Rounds, new: Rounds, wanted: Collection[str], index: int
) -> None:
    """One fresh pair of processes, which gives one sample a side."""
    workload = new.workload
    prefills = workload.method == "request" or "prefill_tok_s" in wanted
    new.note(wait_until_idle(lambda: watch.sample().gpu_load))
    with watch.recording(new.tally, judge_memory=False), ExitStack() as stack:
        pair: list[Side] = []
        for rounds in sides:
            with _blaming(rounds is old, crowded=bool(pair)):
                session = stack.enter_context(rounds.paired(watch, prefills))
            blamed = _blaming(rounds is old, crowded=True)
            pair.append(Side(blamed(session.prefill_turn), blamed(session.decode_turn), blamed(session.request)))
        if workload.method == "request":
            with watch.phase("request"):
                for rounds, requests in zip(sides, request_turns(pair, workload.repetitions, index), strict=True):
                    rounds.add_requests(requests)
                    for request in requests:
                        rounds.check_output(request)
            return
        for phase, count in {"prefill": workload.n_prompt, "decode": workload.n_gen}.items():
            if count and f"{phase}_tok_s" in wanted:
                with watch.phase(phase):
                    turns = prefill_turns(pair, index) if phase == "prefill" else decode_turns(pair, count, index)
                for rounds, timings in zip(sides, turns, strict=True):
                    rounds.add({f"{phase}_tok_s": rounds.speed_of(timings)})


@contextmanager
def _blaming(is_old: bool, crowded: bool = False) -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        if crowded and _may_be_memory(refusal.finding):
            raise _Crowded(f"{refusal.finding.code} with both loaded") from None
        raise Refused(_of_the_old(refusal.finding) if is_old else refusal.finding) from None


def _may_be_memory(finding: Finding) -> bool:
    if finding.code == "engine-crashed":
        return "SIGKILL" in finding.message or ran_out_of_memory(finding.message)
    return finding.code in ("load-failed", "wont-fit")


def _of_the_old(finding: Finding) -> Finding:
    """The old engine's failure is no regression of the new one, but leaves nothing to compare with."""
    if finding.code in _OF_THE_BOARD:
        return replace(finding, message=f"while the old engine ran, {finding.message}")
    return Finding(
        "no-baseline", f"the old engine is no standard, for {finding.code}: {finding.message}", finding.remedy
    )
