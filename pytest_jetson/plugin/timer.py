"""Runs pytest-benchmark's fixture again and again, although it is made to be used once."""

import copy
import inspect
from collections.abc import Callable
from statistics import fmean, median
from typing import Any, Generic, TypeVar

from pytest_jetson.errors import JetsonError
from pytest_jetson.measure.calls import TimedCalls

T = TypeVar("T")
_MOST_TIMES_IN_A_ROW = 100_000


class Timer(Generic[T]):
    """The first run is the fixture's own. Later ones are made by copies, and add their times to its row."""

    returned: T  # by the callable's last call

    def __init__(self, fixture: Any, run: Callable[[Any], T]) -> None:
        if fixture.stats is not None:
            raise JetsonError("a test can time its code with `benchmark` or with jetson_benchmark, not with both")
        self._fixture, self._run = fixture, run
        self._unused = copy.copy(fixture)
        self._unused._add_stats = lambda _: None

    @property
    def is_disabled(self) -> bool:
        return bool(self._fixture.disabled)

    def time_calls(self) -> TimedCalls:
        __tracebackhide__ = True
        row = self._fixture.stats
        fixture = self._fixture if row is None else copy.copy(self._unused)
        self.returned = self._run(fixture)
        if inspect.iscoroutine(self.returned):
            self.returned.close()  # Python would warn that it was never awaited.
        if any(is_lazy(self.returned) for is_lazy in (inspect.iscoroutine, inspect.isgenerator, inspect.isasyncgen)):
            raise JetsonError(
                "the callable returns a coroutine or a generator, so its work is not timed. "
                "Wrap it, as in lambda: list(stream()) or lambda: asyncio.run(work())"
            )
        times_s: list[float] = fixture.stats.stats.data
        if (median_s := median(times_s)) <= 0:
            raise JetsonError("a call took no time by this timer. Give pedantic() more iterations")
        if row is not None:
            for seconds in times_s[: max(_MOST_TIMES_IN_A_ROW - len(row.stats.data), 0)]:
                row.stats.update(seconds)
        return TimedCalls(len(times_s) * fixture.stats.iterations, median_s, fmean(times_s))
