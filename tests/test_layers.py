"""Imports go one way."""

import re
from pathlib import Path

LAYERS = [
    ["solvers"],
    ["potentials", "domains"],
    ["geometry"],
    ["regularizers"],
    ["optimizers"],
    ["rates"],
    ["bandits", "environments", "simulation"],
    ["applications", "games", "portfolios", "plot"],
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}
PACKAGE = Path(__file__).parents[1] / "omdjax"


def test_no_module_imports_from_a_higher_layer():
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for other in re.findall(r"^from omdjax(?:\.| import )(\w+)", path.read_text(), re.M):
            assert HEIGHT[other] <= HEIGHT[own], f"{path} imports {other}"
