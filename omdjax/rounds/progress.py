"""Progress bars."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(show: bool | None, **options: Any) -> tqdm:
    """None shows it on a terminal, and in a notebook once the work has lasted two seconds."""
    in_notebook = show is None and "ipykernel" in sys.modules
    show = in_notebook or (sys.stderr.isatty() if show is None else show)
    return tqdm(disable=not show, leave=False, delay=2.0 * in_notebook, **options)
