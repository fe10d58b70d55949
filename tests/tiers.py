"""Which cases of a test run by default. The others run with `-m slow`."""

import pytest

slow = pytest.mark.slow


def tiers(cases, quick, name=str):
    """The cases as parameters, all slow but those whose names are in `quick`."""
    return [
        pytest.param(case, id=name(case), marks=() if name(case) in quick else slow)
        for case in cases
    ]
