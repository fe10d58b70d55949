"""The file format of saved simulations: a NumPy archive of arrays, named by their paths.

NumPy cannot store bfloat16 or random keys. Such an array is stored as raw numbers, and its type
as text under "type:" and its name.
"""

import os
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

FORMAT_VERSION = 2  # Version 1 had no types and no witness.
_TYPE, _KEY = "type:", "key "


def is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def named_arrays(tree: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def write(path: str | os.PathLike[str], arrays: dict[str, Any]) -> None:
    """Replaces the file only once the new one is whole, and leaves nothing behind otherwise."""
    entries: dict[str, Any] = {"version": FORMAT_VERSION}
    for name, array in arrays.items():
        if is_key(array):
            entries[_TYPE + name] = f"{_KEY}{jax.random.key_impl(array)}"
            array = jax.random.key_data(array)
        elif array.dtype.isbuiltin == 2:  # added to NumPy by another package
            entries[_TYPE + name] = array.dtype.name
            array = np.asarray(array).view(f"u{array.dtype.itemsize}")
        entries[name] = array
    draft = Path(f"{os.fspath(path)}.{os.getpid()}.{threading.get_ident()}.partial")
    try:
        with draft.open("wb") as file:
            np.savez(file, **entries)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike[str], required: Iterable[str]) -> dict[str, Any]:
    with open(path, "rb") as file:
        try:
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
            for label in [name for name in arrays if name.startswith(_TYPE)]:
                name = label.removeprefix(_TYPE)
                arrays[name] = _as_type(arrays[name], str(arrays.pop(label)))
        except MemoryError:
            raise
        except Exception as error:  # Damage shows as almost any kind of error.
            raise ValueError(f"{path} is damaged, or is not a saved simulation: {error}") from error
    version = np.asarray(arrays.get("version")).tolist()
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"{path} is not a saved simulation of format version 1 to {FORMAT_VERSION}: its"
            f" version is {version}."
        )
    if missing := [name for name in required if name not in arrays]:
        raise ValueError(f"{path} is not a whole saved simulation: it lacks {', '.join(missing)}.")
    return arrays


def _as_type(array: Any, name: str) -> Any:
    if name.startswith(_KEY):
        return jax.random.wrap_key_data(array, impl=name.removeprefix(_KEY))
    return array.view(jnp.dtype(name))
