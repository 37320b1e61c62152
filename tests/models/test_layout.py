import pytest

from pytest_jetson.errors import JetsonError
from pytest_jetson.models.header import Header, Tensor
from pytest_jetson.models.layout import read_layout
from pytest_jetson.models.memory import bytes_per_token, estimate_budget
from pytest_jetson.records.settings import Settings
from pytest_jetson.records.units import MIB

WINDOW, PATTERN = "attention.sliding_window", "attention.sliding_window_pattern"


def header(architecture, keys, tensors=()):
    keys = {"block_count": 4, "embedding_length": 64, "attention.head_count": 1} | keys
    return Header({"general.architecture": architecture} | {f"{architecture}.{k}": v for k, v in keys.items()}, tensors)


@pytest.mark.parametrize(
    ("architecture", "keys", "windows"),
    [
        ("llama4", {}, [8192, 8192, 8192, None]),
        ("llama4", {WINDOW: 512}, [8192, 8192, 8192, None]),
        ("llama4", {WINDOW: 0}, [None] * 4),
        ("laguna", {WINDOW: 512}, [None, 512, 512, 512]),
        ("laguna", {}, [None] * 4),
        ("laguna", {WINDOW: 512, PATTERN: 2}, [None, 512, None, 512]),
        ("laguna", {WINDOW: 512, PATTERN: [True, False, False, True]}, [512, None, None, 512]),
        ("smallthinker", {WINDOW: 512}, [None, 4096, 4096, 4096]),
        ("smallthinker", {}, [None] * 4),
        ("gemma2", {}, [4096, None, 4096, None]),
        ("exaone4", {WINDOW: 512}, [None] * 4),
        ("exaone4", {"block_count": 64}, [4096, 4096, 4096, None] * 16),
        ("phi3", {WINDOW: 512}, [None] * 4),
    ],
)
def test_windows_lie_where_llama_cpp_puts_them(architecture, keys, windows):
    assert [layer.window for layer in read_layout(header(architecture, keys)).layers] == windows


def test_a_looped_model_stores_its_weights_once_and_reads_and_caches_for_each_pass():
    tensors = Tensor("token_embd.weight", (1000,), 1000), Tensor("blk.3.attn_q.weight", (10,), 10)

    def sizes(architecture, loops):
        model, settings = header(architecture, {"num_loops": loops}, tensors), Settings(256, 0)
        budget = estimate_budget(model, layout := read_layout(model), settings)
        return budget.weights_bytes, budget.kv_bytes, bytes_per_token(model, layout, settings, 0)

    one_cache = 4 * 256 * 2 * 64 * 2
    assert sizes("nanbeige", 3) == (1010, 3 * one_cache, 1030)
    assert sizes("llama", 3) == (1010, one_cache, 1010)
    for loops in (0, 2**31):
        with pytest.raises(JetsonError, match="passes over 4 layers"):
            sizes("nanbeige", loops)


def test_a_count_may_be_a_whole_float():
    assert read_layout(header("x", {"block_count": 4.0, "attention.head_count": [1.0]})) == read_layout(header("x", {}))
    for odd in (4.5, float("nan"), float("inf"), "4"):
        with pytest.raises(JetsonError, match=r"damaged: x\.block_count"):
            read_layout(header("x", {"block_count": odd}))


def test_gemma3n_keeps_twenty_caches_whatever_its_header_says():
    layout = read_layout(header("gemma3n", {"block_count": 30, "attention.shared_kv_layers": "unread"}))
    assert sum(layer.key_width > 0 for layer in layout.layers) == 20


@pytest.mark.parametrize(("name", "n_ctx", "kv_mib"), [("float-count", 32768, 288), ("window-arch", 65536, 2680)])
def test_headers_from_the_field(captures, cli, name, n_ctx, kv_mib):
    said = cli("fit", captures.parent / f"cases/{name}.gguf", f"--n-ctx={n_ctx}", "--board=agx-thor", "--json")
    assert (said.status, said.json["kv_bytes"]) == (0, kv_mib * MIB)
