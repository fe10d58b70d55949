"""Strict settings for the tests and the docstring examples."""

import gc

import jax
import numpy as np
import pytest
from jax.interpreters import mlir

from omdjax.compiler import deferred

jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
gc.set_threshold(
    100_000, 50, 50
)  # Tracing makes many objects; collecting took a tenth of the time.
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


@pytest.fixture
def as_accelerator():
    """Has the CPU run steps and rounds in the form that a GPU or TPU gets."""

    def use(form):
        jax.clear_caches()
        mlir.register_lowering(deferred._deferred, mlir.lower_fun(form), platform="cpu")

    use(deferred._on_accelerator)
    yield
    use(deferred._on_cpu)


@pytest.fixture(autouse=True, scope="module")
def _release_executables():
    """Thousands of live executables exhaust a process's memory maps."""
    yield
    jax.clear_caches()
