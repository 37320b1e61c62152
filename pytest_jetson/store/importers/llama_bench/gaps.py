"""What two files of llama-bench's leave in doubt, whatever their rows say."""

from pytest_jetson.records.units import counted
from pytest_jetson.store.importers.llama_bench.reader import BenchFile

_MOST_NAMED = 10


def gaps(old: BenchFile, new: BenchFile) -> list[str]:
    """With any of these, a comparison cannot be fine."""
    found = []
    for side, file in ("OLD", old), ("NEW", new):
        if file.unread:
            named = [f"  line {unread.line}: {unread.why}" for unread in file.unread[:_MOST_NAMED]]
            if others := file.unread[_MOST_NAMED:]:
                named.append(f"  and {len(others)} more, from line {others[0].line} to line {others[-1].line}")
            found.append("\n".join([f"{counted(len(file.unread), 'line')} of {side} could not be read", *named]))
    # A case that fails in OLD too, such as a context that never fitted, has lost nothing.
    if len(new.failures) > len(old.failures):
        known = {failure.text for failure in old.failures}
        failure = next((failure for failure in new.failures if failure.text not in known), new.failures[-1])
        found.append(f"llama-bench failed in NEW, at line {failure.line}: {failure.text}")
    return found
