from types import SimpleNamespace

import pytest

from tiny_diffusion import load_reference, save_tiny_diffusion


@pytest.fixture(scope="session")
def diffusion(store, tmp_path_factory):
    folder = save_tiny_diffusion(tmp_path_factory.mktemp("diffusion"))
    return SimpleNamespace(folder=folder, source=store.open(folder), model=load_reference(folder))
