"""Progress bars."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(show: bool | None, delay: float = 0.0, **options: Any) -> tqdm:
    """None shows it on a terminal after `delay` seconds, and in a notebook after two."""
    in_notebook = show is None and "ipykernel" in sys.modules
    is_shown = in_notebook or (sys.stderr.isatty() if show is None else show)
    delay = 2.0 if in_notebook else 0.0 if show else delay
    return tqdm(disable=not is_shown, leave=False, delay=delay, **options)
