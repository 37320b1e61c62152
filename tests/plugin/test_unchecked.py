"""What was not checked is never "ok"."""

import json

import pytest

from tests.support.lab import LOAD, MEASURE, ON_GPU

ON_ALL_LAYERS = MEASURE.replace("n_ctx=256", "n_ctx=256, n_gpu_layers=-1")


def gaps(ran):
    return {finding["gate"] for finding in ran.results[0]["findings"] if finding["code"] == "unmonitored"}


@pytest.mark.parametrize(
    ("reword", "gates"),
    [
        ({"buffer size": "bytes taken"}, {"memory-grew", "cpu-fallback"}),
        ({"compute buffer": "scratch"}, {"memory-grew"}),
        ({"offloaded": "placed"}, {"cpu-fallback"}),
        ({"splits": "parts"}, {"cpu-fallback"}),
    ],
)
def test_a_load_log_in_new_words_switches_no_gate_off(lab, reword, gates):
    lab.test(ON_ALL_LAYERS)
    lab.steer(log=ON_GPU, reword=reword)
    assert gaps(lab.gate("--jetson-save").red("unmonitored")) == gates and lab.baselines == []


def test_each_gap_has_its_own_waiver_and_the_plain_one_covers_all(lab):
    lab.test(ON_ALL_LAYERS)
    lab.steer(log=ON_GPU, reword={"buffer size": "bytes taken"})
    lab.save("--jetson-waive=unmonitored:memory-grew").red("unmonitored").says("waive unmonitored:cpu-fallback")
    lab.save("--jetson-waive=unmonitored:memory-grew,unmonitored:cpu-fallback").green("unmonitored")
    lab.gate("--jetson-waive=unmonitored").green("unmonitored")
    lab.gate("--jetson-waive=unmonitored:heat").refused("no finding is called unmonitored:heat")


def test_a_baseline_that_lacks_a_part_passes_nothing_and_can_be_replaced(lab):
    lab.save()
    fields = json.loads(lab.baselines[0].read_text())
    del fields["samples"]["decode_tok_s"], fields["samples"]["headroom_mib"], fields["load"]
    lab.baselines[0].write_text(json.dumps(fields))
    lab.steer(decode=50)
    assert gaps(lab.gate().red("unmonitored")) == {"decode-slower", "headroom-shrank", "memory-grew"}
    lab.gate("--jetson-update").green()


def test_a_soak_too_noisy_to_rule_out_a_droop_and_one_with_a_single_stall(lab):
    lab.test(f"{LOAD}.soak(repetitions=12, n_gen=4)")
    lab.steer(at_decode="state.pace = (0.9, 1, 1.1)[state.decodes % 3]")
    lab.run().red("inconclusive").says("too noisy to rule out a droop")
    lab.steer(at_decode="state.pace = 2 if state.decodes == 10 else 1")
    lab.run().green()


def test_a_test_that_swallows_an_exception_and_measures_nothing(lab):
    lab.test(f"{LOAD}.measure(0, 4)", MEASURE)
    lab.save()
    for lines in (
        ["try: open('missing')", "except OSError: return"],
        [f"{LOAD}.measure(0, 4)", f"try: {MEASURE.replace('synthetic:tiny', 'gone.gguf')}", "except Exception: pass"],
    ):
        lab.test(*lines)
        ran = lab.gate().red("not-measured").says("without measuring pp32-tg16")
        assert "no test uses" not in ran.out
    ran.says("it caught: cannot use the model")


def test_a_monitored_block_says_that_its_speed_is_not_gated(lab):
    lab.test("with jetson_monitor(): pass", fixtures="jetson_monitor")
    assert " ok " not in lab.run().green().says("watched", "speed is not gated").out


REPLACE = "open('other', 'wb').write(open('m.gguf', 'rb').read() + bytes(32)); os.replace('other', 'm.gguf')"


@pytest.mark.parametrize(("in_test", "in_round"), [(REPLACE, ""), ("pass", REPLACE)], ids=["before", "between rounds"])
def test_a_model_that_is_replaced_is_not_saved_under_the_old_digest(lab, tiny, in_test, in_round):
    (lab.path / "m.gguf").write_bytes(tiny.path.read_bytes())
    lab.test(f"model = {LOAD.replace('synthetic:tiny', 'm.gguf')}", in_test, "model.measure(0, 4)")
    lab.steer(at_decode=in_round)
    lab.save().red("not-measured").says("m.gguf changed after it was opened")
    assert lab.baselines == []


def test_a_new_permission_is_no_new_model(lab, tiny):
    (lab.path / "m.gguf").write_bytes(tiny.path.read_bytes())
    lab.test(MEASURE.replace("synthetic:tiny", "m.gguf"))
    lab.steer(at_decode="os.chmod('m.gguf', 0o444)")
    lab.gate("--jetson-save").green()
