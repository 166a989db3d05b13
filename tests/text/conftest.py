import pytest

from tunetab.text.chat import ChatFormat


@pytest.fixture(scope="session")
def smollm2_files(smollm2):
    names = ["tokenizer.json", "tokenizer_config.json", "generation_config.json"]
    return {name: (smollm2 / name).read_bytes() for name in names}


@pytest.fixture(scope="session")
def smollm2_chat(smollm2_files):
    return ChatFormat(smollm2_files, config={})
