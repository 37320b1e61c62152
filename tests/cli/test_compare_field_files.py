"""llama-bench's output as people have posted it, and made-up files of the same kinds."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_jetson.errors import JetsonError
from pytest_jetson.store.importers.llama_bench.reader import MOST_CHARACTERS, MOST_LINES, MOST_ROWS, parse_llama_bench
from tests.support.llama_bench import FORMS, STDERR, as_csv, as_jsonl, as_markdown, rows
from tests.support.seeded import seeded

NO_CUDA = "ggml_cuda_init: failed to initialize CUDA: no CUDA-capable device is detected\n"
NO_CONTEXT = "main: error: failed to create context with model 'm.gguf'\n"
SWEEP = (
    "| PP | TG | N_KV | S_PP t/s | S_TG t/s |\n| --- | --- | --- | --- | --- |\n| 512 | 128 | 0 | 900.10 | 30.20 |\n"
)


@pytest.mark.parametrize(
    ("old", "new", "status", "codes", "count"),
    [
        ("rows-dropped.old.md", "rows-dropped.new.md", 1, {"decode-slower"}, 2),
        ("rows-dropped.new.md", "rows-dropped.old.md", 0, {"faster"}, 2),
        ("same-label.old.md", "same-label.new.md", 1, {"decode-slower"}, 2),
        ("same-label.old.md", "same-label.old.md", 0, set(), 2),
        ("same-label-builds.old.md", "same-label-builds.new.md", 1, {"decode-slower"}, 4),
        ("stderr-only.old.md", "stderr-only.new.txt", 125, set(), 0),
        ("fork-depth.old.md", "fork-depth.new.md", 0, set(), 4),
        ("fork-depth.old.md", "fork-depth.slower.md", 1, {"decode-slower"}, 4),
        ("sql.old.sql", "sql.new.sql", 1, {"decode-slower"}, 2),
        ("no-results.old.md", "no-results.new.md", 1, {"decode-slower"}, 2),
        ("note-row.old.md", "note-row.new.md", 1, {"decode-slower", "prefill-slower"}, 2),
        ("cuda-init.old.md", "cuda-init.new.md", 1, {"decode-slower", "prefill-slower", "cpu-fallback"}, 2),
    ],
)
def test_cases_from_the_field(captures, cli, old, new, status, codes, count):
    said = cli("compare", captures.parent / "cases" / old, captures.parent / "cases" / new, "--json")
    assert (said.status, said.codes, len(said.json["results"])) == (status, codes, count)


def test_another_programs_table_from_the_field_is_bad_input(captures, cli):
    said = cli("compare", *(captures.parent / f"cases/other-table.{side}.md" for side in ("old", "new")))
    assert said.status == 129 and "line 3: its table is not llama-bench's" in said.err


def each_line(change):
    return lambda text: "".join(f"{change(line)}\n" for line in text.splitlines())


PASTED = {
    "no first bars": each_line(lambda line: line.lstrip("|")),
    "no outer bars": each_line(lambda line: line.strip("| ")),
    "one row without its first bar": lambda text: " llama".join(text.rsplit("| llama", 1)),
    "copied from a browser": each_line(lambda line: line.strip("| ").replace(" | ", "\t")),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "marks of no width": lambda text: text.replace("| ", "|\u200b "),
    "quoted in a reply": each_line(lambda line: f"> {line}"),
    "a CI log's times": each_line(lambda line: f"2026-01-01T12:00:{len(line):02}Z {line}"),
    "colours": each_line(lambda line: f"\x1b[32m{line}\x1b[0m"),
    "bold and capitals": lambda text: text.replace("test", "Test").replace("30.00 ± 0.06", "**30.00** ± 0.06"),
    "plus or minus spelt out": lambda text: text.replace("±", "+/-"),
    "a log line made a row": lambda text: text.replace(
        "| llama", "| ==== Repacked 3 tensors | | | | | | |\n| llama", 1
    ),
    "a column of notes": lambda text: text.replace("t/s |", "t/s | note |").replace("0.06 |", "0.06 | warm |"),
    "nvidia-smi after it": lambda text: f"{text}| N/A 31C P0 | 0MiB / 7607MiB | 0% Default |\n",
}


@pytest.mark.parametrize("paste", PASTED.values(), ids=PASTED)
def test_a_pasted_table_reads_as_the_clean_one(paste):
    def read(text):
        file = parse_llama_bench(text)
        return [(row.model, row.size_bytes, row.workload, row.speed, row.columns) for row in file.rows], file.unread

    assert read(paste(as_markdown(rows()))) == read(as_markdown(rows()))


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@settings(seeded, max_examples=80)
@given(data=st.data())
def test_a_row_whose_speed_survives_any_damage_is_read_or_named(form, data):
    text = form(rows(27.125) + rows(31.375))
    start = data.draw(st.integers(0, len(text)))
    text = text[:start] + data.draw(st.sampled_from(["", "\n", "|", '"', "{", STDERR])) + text[start:]
    start = data.draw(st.integers(0, len(text)))
    text = text[:start] + text[start + data.draw(st.integers(0, 60)) :]
    whole = [n for n in ("27.12 ± 0.05", "31.38 ± 0.06", '"avg_ts": 27.125', '"avg_ts": 31.375') if n in text]
    whole += [n for n in ("27.125000", "31.375000", "27,125000", "31,375000") if n in text]
    try:
        file = parse_llama_bench(text)
    except JetsonError:
        return
    assert file.unread or sum(27 < row.speed.tok_s < 32 for row in file.rows) >= len(whole)


@pytest.mark.parametrize(
    "lost",
    [
        "| llama 1B Q4_K - Medium | 762.81 MiB | 1.24 B | CUDA | 99 | tg64@odd | 20.00 ± 0.06 |\n",
        "| llama 1B Q4_K - Medium | 762.81 MiB | 1.24 B | CUDA | 99 | 1 | tg64 | 20.00 ± 0.06 |\n",
        "| llama 1B Q4_K - Medium | 762.81 MiB | 1.24 B | CUDA | 99 | tg64 | nan ± nan |\n",
        "| llama 1B Q4_K - Medium | 762.81 MiB | 1.24 B | CUDA | 99 | pp64 | 1,021 ± 2 |\n",
        "| llama 1B Q4_K - Medium | 762.81 MiB | 1.2",
        "llama 1B Q4_K - Medium  762.81 MiB  1.24 B  CUDA  99  tg64  20.00 ± 0.06\n",
        as_jsonl(rows()[:1])[:-9],
        as_csv(rows()).splitlines()[1],
        SWEEP,
        pytest.param("1a" * 100_000, id="too long"),
    ],
)
def test_a_row_that_cannot_be_read_is_named_and_never_fine_on_either_side(compare, lost):
    clean = as_markdown(rows())
    line = len((clean + lost).splitlines())
    for side, files in ("OLD", (clean + lost, clean)), ("NEW", (clean, clean + lost)):
        said = compare(*files)
        assert said.status == 125 and f"1 line of {side} could not be read\n  line {line}: " in said.out
    assert compare(clean, as_markdown(rows(27.0)) + lost).status == 1


def test_a_spreadsheets_headings_are_read_and_its_total_is_no_result():
    heading, *body = as_csv(rows(n_batch="2 048")).splitlines(keepends=True)
    total = body[0].replace("llama 1B Q4_K - Medium", "")
    file = parse_llama_bench("".join([heading.replace("_", " ").title(), *body, total]))
    assert file.rows == parse_llama_bench(as_csv(rows(n_batch=2048))).rows
    assert [(unread.line, unread.why) for unread in file.unread] == [(4, "the row names no model")]


def test_two_files_under_one_label_pair_by_size_across_formats(compare):
    def both(tok_s):
        return rows() + rows(tok_s, model_size=805_000_000)

    said = compare(as_markdown(both(25.0)), as_jsonl(both(22.0)[::-1]), "--json")
    slower = [result["test"] for result in said.json["results"] if result["findings"]]
    assert (said.status, slower) == (1, ["llama 1.24B Q4_K - Medium size=767.71MiB"])


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_build_tells_rows_apart_only_if_nothing_else_does(compare, form):
    def backends(cuda, vulkan, tok_s):
        return form(rows(build_commit=cuda)) + form(
            rows(tok_s, backends="Vulkan", gpu_info="Tegra", build_commit=vulkan)
        )

    said = compare(backends("a1", "b1", 25.0), backends("a2", "b2", 22.0))
    assert said.status == 1 and "backend=Vulkan" in said.out and "llama.cpp b1 -> b2" in said.out
    two_builds = form(rows(build_commit="a1")) + form(rows(25.0, build_commit="b1"))
    assert len(compare(two_builds, two_builds, "--json").json["results"]) == 4


def test_a_row_without_a_partner_is_named_and_never_fine(compare):
    more, fewer = as_csv(rows() + rows(model_type="qwen2 3B Q8_0")), as_csv(rows())
    for files in (more, fewer), (fewer, more):
        said = compare(*files)
        assert said.status == 125 and "qwen2 1.24B Q8_0" in said.out and "has no such row" in said.out


def test_rows_printed_in_two_formats_at_once_are_one_run(compare):
    twice = as_markdown(rows()) + as_jsonl(rows())
    said = compare(twice, twice, "--json")
    assert said.status == 0 and [len(parse_llama_bench(twice).rows), len(said.json["results"])] == [2, 2]


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_gpu_that_did_not_start_is_a_fallback_whatever_the_speeds(compare, form):
    healthy = STDERR + form(rows())
    for failed in (NO_CUDA + form(rows()), form(rows()) + NO_CUDA, healthy + NO_CUDA + form(rows())):
        said = compare(healthy, failed, "--json")
        assert (said.status, said.codes) == (1, {"cpu-fallback"}) and "no CUDA-capable device" in said.out
    assert compare(NO_CUDA + form(rows()), NO_CUDA + form(rows())).status == 0
    assert compare(healthy, NO_CUDA + as_csv(rows(backends="CUDA,Vulkan"))).status == 0


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (STDERR, 125),
        (NO_CONTEXT, 125),
        ("./llama-bench: error while loading shared libraries: libcudart.so.12\n", 125),
        ("measure.sh: line 2:  4711 Segmentation fault      build/bin/llama-bench -m m.gguf\n", 125),
        (as_markdown(rows()).partition("| llama")[0], 125),
        ("Notes on how we run llama-bench here.\n", 129),
        (STDERR + SWEEP, 129),
        (STDERR + '{"n_kv": 0, "speed_pp": 900.1, "speed_tg": 30.2}\n', 129),
        ("| part | price |\n| --- | --- |\n| fan | 12.50 |\n", 129),
    ],
)
def test_a_run_that_printed_no_row_cannot_tell_and_a_foreign_file_is_bad_input(compare, text, status):
    assert compare(as_markdown(rows()), text).status == status


def test_a_failed_run_among_good_ones_is_not_fine_unless_old_failed_alike(compare):
    good = as_jsonl(rows())
    said = compare(good, good + NO_CONTEXT)
    assert said.status == 125 and "failed in NEW, at line 3: main: error: failed to create context" in said.out
    assert compare(good + NO_CONTEXT, good + NO_CONTEXT).status == 0


@pytest.mark.parametrize(
    ("piece", "count", "what"),
    [("x", MOST_CHARACTERS, "characters"), ("\nx", MOST_LINES, "lines"), ('{"avg_ts"', MOST_ROWS, "rows")],
)
def test_a_file_past_a_limit_is_refused(piece, count, what):
    with pytest.raises(JetsonError, match=f"more than {count:,} {what}"):
        parse_llama_bench(piece * (count + 1))
