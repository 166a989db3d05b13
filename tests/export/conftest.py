from functools import cache

import pytest

from exports import make_tuned


@pytest.fixture(scope="session")
def tuned(store, tmp_path_factory):
    """A family's tiny model, with an adapter."""

    @cache
    def make(family, **settings):
        return make_tuned(store, tmp_path_factory.mktemp("tuned"), family, **settings)

    return make
