"""The ready-made gate suite. `--jetson-model=MODEL` puts your own model through it."""


def test_throughput(load_gguf, source):
    # The gates are this test's assertions: speed, energy, memory, throttling and output.
    load_gguf(source, n_ctx=2048).measure(n_prompt=512, n_gen=128)
