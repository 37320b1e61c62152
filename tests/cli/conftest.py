import pytest


@pytest.fixture
def compare(cli, tmp_path):
    def run(old, new, *options, encoding="utf-8"):
        (tmp_path / "old").write_text(old)
        (tmp_path / "new").write_text(new, encoding=encoding)
        return cli("compare", tmp_path / "old", tmp_path / "new", *options)

    return run
