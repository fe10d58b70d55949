"""Imports go one way."""

import re
from pathlib import Path

LAYERS = [
    ["records", "inputs"],
    ["compiler"],
    ["solvers", "rounds"],
    ["potentials", "domains"],
    ["geometry"],
    ["regularizers", "methods"],
    ["rates", "layers"],
    ["optimizers"],
    ["minimization"],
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


def test_only_a_refusal_asks_for_the_class_of_a_domain():
    classes = "Unconstrained|Box|Simplex|Ball|Affine|Spectrahedron|MatrixDomain"
    for path in set(PACKAGE.rglob("*.py")) - set((PACKAGE / "domains").iterdir()):
        for following in re.findall(rf"isinstance\(.*(?:{classes}).*\n(.*)", path.read_text()):
            assert following.strip().startswith("raise"), path
