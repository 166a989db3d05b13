from functools import cache

import pytest

from conversations import Loaded
from tiny_runs import save_tiny_chat_model
from tunetab.models.model import load_model
from tunetab.text.chat import ChatFormat


@pytest.fixture(scope="session")
def load_tiny(native, store, tmp_path_factory):
    """By family. With tied embeddings a random model would only repeat its last token."""
    models = []

    @cache
    def load_family(family):
        folder = tmp_path_factory.mktemp("model")
        save_tiny_chat_model(folder, family=family, tie_word_embeddings=False)
        source = store.open(folder)

        async def load(device):
            models.append(await load_model(device, source))
            return Loaded(folder, source, models[-1], await ChatFormat.load(source), native)

        return native.run(load)

    yield load_family
    for model in models:
        model.dispose()


@pytest.fixture
def tiny(request, load_tiny):
    """Llama, or the family that `families` gives."""
    return load_tiny(getattr(request, "param", "llama"))
