"""Prints the speed tables in Markdown, on whatever device JAX finds."""

import argparse
import importlib

import jax

SUITES = [
    "steps",
    "interfaces",
    "layers",
    "solving",
    "models",
    "simulation",
    "online",
    "trees",
    "applications",
]
if jax.default_backend() != "cpu":
    SUITES.append("accelerator")
COLUMNS = ["Work", "omdjax", "First call", "Reference", "Ratio", "Fastest package", "Ratio"]


def duration(seconds):
    unit, size = next(
        (u, s) for u, s in (("s", 1), ("ms", 1e-3), ("us", 1e-6), ("ns", 0)) if seconds >= s
    )
    return f"{seconds / (size or 1e-9):.3g} {unit}"


def cells(row):
    yield from (row.work, duration(row.seconds), f"{row.first_call:.1f} s")
    for rival in (row.reference, row.package):
        yield from (rival.name, f"**{float(f'{rival.ratio:.2g}'):g}**") if rival else ("", "")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", default=SUITES, help=f"any of {', '.join(SUITES)}")
    suites = parser.parse_args().suites
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    for suite in suites:
        print(f"\n## {suite.capitalize()}\n\n| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
        for row in importlib.import_module(f"benchmarks.{suite}").rows():
            print(f"| {' | '.join(cells(row))} |", flush=True)


if __name__ == "__main__":
    main()
