import pytest

from tiny_tokenizer import save_tiny_tokenizer


@pytest.fixture(scope="session")
def tokenizer_json(tmp_path_factory):
    return (
        save_tiny_tokenizer(tmp_path_factory.mktemp("tokenizer")) / "tokenizer.json"
    ).read_bytes()
