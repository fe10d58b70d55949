"""Strict settings for the tests and the docstring examples."""

import gc

import jax
import numpy as np
import pytest
from jax.interpreters import mlir

from omdjax.compiler import deferred

jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
gc.set_threshold(100_000, 50, 50)  # Collecting after tracing took a tenth of the time.
np.set_printoptions(precision=5)  # So that a rounded float32 prints as 0.269, not 0.26900002.

PROMISES = ("tests/stored/", "tests/test_docs.py")  # to users, so no case of these is left out


def pytest_addoption(parser):
    parser.addoption("--sample", action="store_true", help="of each test's slow cases, the first")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """The docstrings' examples are slow, as are the later cases of a `first_is_quick` test."""
    seen, seen_slow, sample = set(), set(), []
    for item in items:
        test = item.nodeid.partition("[")[0]
        is_later = test in seen and item.get_closest_marker("first_is_quick")
        if is_later or isinstance(item, pytest.DoctestItem):
            item.add_marker(pytest.mark.slow)
        is_slow = item.get_closest_marker("slow")
        is_sampled = not (is_slow and test in seen_slow) and not item.get_closest_marker("long")
        if is_sampled or test.startswith(PROMISES):
            sample.append(item)
        seen.add(test)
        seen_slow.update([test] if is_slow else [])
    if config.getoption("sample"):
        items[:] = sample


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
