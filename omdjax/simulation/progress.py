"""Progress bars."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(show: bool | None, **options: Any) -> tqdm:
    """None shows it on a terminal or in a notebook, once the work has lasted two seconds."""
    delay = 0.0 if show else 2.0
    if show is None:
        show = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(disable=not show, leave=False, delay=delay, **options)
