from pathlib import Path

import pytest

from pytest_jetson.errors import JetsonError
from pytest_jetson.models import ollama_store
from pytest_jetson.models.sources import open_model
from tests.support.ollama_store import KIND, store_model

LIBRARY = "registry.ollama.ai/library"


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    ("stored", "typed", "name"),
    [
        (f"{LIBRARY}/qwen3/4b", "qwen3:4b", "qwen3:4b"),
        (f"{LIBRARY}/qwen3/latest", "qwen3", "qwen3:latest"),
        (f"{LIBRARY}/llama3.2/1b-q4_K_M", "library/Llama3.2:1b-q4_k_m", "llama3.2:1b-q4_K_M"),
        ("registry.ollama.ai/team/robot/v2", "team/robot:v2", "team/robot:v2"),
        ("hf.co/owner/repo-GGUF/Q8_0", "hf.co/owner/repo-GGUF:Q8_0", "hf.co/owner/repo-GGUF:Q8_0"),
        ("localhost:5000/team/robot/latest", "localhost:5000/team/robot", "localhost:5000/team/robot:latest"),
    ],
)
def test_a_model_is_found_by_the_names_that_ollama_takes(tiny, store, stored, typed, name):
    manifest = store_model(store, stored, tiny.path, template="{{ .Prompt }}")
    model = open_model(f"ollama://{typed}", Path())
    assert (model.name, model.sha256, model.ollama_manifest) == (name, tiny.sha256, manifest)


def test_the_users_store_comes_before_the_services(tiny, tmp_path, monkeypatch):
    monkeypatch.delenv("OLLAMA_MODELS", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(ollama_store, "_SERVICE_STORE", tmp_path / "service")
    for store in "service", ".ollama/models":
        manifest = store_model(tmp_path / store, f"{LIBRARY}/a/latest", tiny.path)
        assert open_model("ollama://a", Path()).ollama_manifest == manifest


def test_a_wrong_name_lists_the_right_ones(tiny, store):
    with pytest.raises(JetsonError, match=r"cannot be read \(No such file"):
        open_model("ollama://qwen3", Path())
    store_model(store, f"{LIBRARY}/qwen3/4b", tiny.path)
    with pytest.raises(JetsonError, match=r"no model qwen3:latest: .* has qwen3:4b\. Run `ollama pull qwen3:latest`"):
        open_model("ollama://qwen3", Path())
    for typed in "", "qwen3:", "../qwen3", "a/b/c/d", "qwen3 4b":
        with pytest.raises(JetsonError, match="expected ollama://NAME:TAG"):
            open_model(f"ollama://{typed}", Path())


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        ("", "is not a manifest"),
        ("[]", "is not a manifest"),
        ('{"layers": [1]}', "is not a manifest"),
        ('{"layers": null}', "it is a cloud model"),
        (f'{{"layers": [{{"mediaType": "{KIND}model", "digest": "sha256:{"0" * 64}"}}]}}', "weights .* are not at"),
        (f'{{"layers": [{{"mediaType": "{KIND}model", "digest": ".."}}]}}', "weights .* are not at"),
    ],
)
def test_a_damaged_store_names_the_cause(tiny, store, manifest, cause):
    store_model(store, f"{LIBRARY}/a/latest", tiny.path).write_text(manifest)
    with pytest.raises(JetsonError, match=cause):
        open_model("ollama://a", Path())


def test_init_keeps_the_name(tiny, store, cli):
    store_model(store, f"{LIBRARY}/a/latest", tiny.path)
    cli("init", "ollama://a", f"--output={store / 'test_a.py'}")
    assert 'pytest.param("ollama://a"' in (suite := (store / "test_a.py").read_text()) and 'engine="ollama"' in suite
