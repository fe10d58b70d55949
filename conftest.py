"""Strict settings for the tests and the docstring examples."""

import jax
import numpy as np
import pytest

jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
np.set_printoptions(precision=5)  # So that a rounded float32 prints as 0.269, not 0.26900002.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The docstrings' examples are slow, as are the later cases of a `first_is_quick` test."""
    seen = set()
    for item in items:
        test = item.nodeid.partition("[")[0]
        is_later = test in seen and item.get_closest_marker("first_is_quick")
        if is_later or isinstance(item, pytest.DoctestItem):
            item.add_marker(pytest.mark.slow)
        seen.add(test)


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture(autouse=True, scope="module")
def _release_executables():
    """Thousands of live executables exhaust a process's memory maps."""
    yield
    jax.clear_caches()
