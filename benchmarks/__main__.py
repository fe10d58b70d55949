"""Prints the speed tables in Markdown, on whatever device JAX finds."""

import argparse
import importlib

import jax

SUITES = ["headline", "pairs", "sizes", "interfaces", "simulation", "applications"]
if jax.default_backend() != "cpu":
    SUITES.append("accelerator")
COLUMNS = [
    "Work",
    "omdjax",
    "Baseline",
    "Its time",
    "Ratio",
    "Floor",
    "Goal",
    "First call",
    "Memory",
]


def duration(seconds):
    unit, size = next(
        (u, s) for u, s in (("s", 1), ("ms", 1e-3), ("us", 1e-6), ("ns", 0)) if seconds >= s
    )
    return f"{seconds / (size or 1e-9):.3g} {unit}"


def cells(row):
    ratio = row.theirs / row.ours
    is_low = row.floor is not None and ratio < row.floor
    return [
        row.work,
        duration(row.ours),
        row.baseline,
        duration(row.theirs),
        f"**{ratio:.3g}**" + (" (below floor)" if is_low else ""),
        *("" if target is None else f"{target:.3g}" for target in (row.floor, row.goal)),
        "" if row.first_call is None else f"{row.first_call:.1f} s",
        "" if row.memory is None else f"{row.memory / 2**20:.3g} MiB",
    ]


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
