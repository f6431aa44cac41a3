"""A quick slice of benchmarks/coefficients.py. It catches gross faults only."""

import pytest

from benchmarks.coefficients import failures, rates


@pytest.mark.parametrize(
    ("situation", "model", "seeds"),
    [
        ("few-unequal-groups", "linear", 60),
        ("lognormal-weights", "linear", 60),
        ("time", "linear", 40),
        ("overdispersed", "additive", 30),
        ("plain", "additive", 50),
    ],
)
def test_intervals_cover_and_useless_terms_pass_unnoticed(situation, model, seeds):
    found = rates(situation, model, seeds)
    assert not failures(found, seeds)
    assert model == "linear" or found["band"] > 0.9
