"""Splits for crossed groupings, such as raters and items.

Whole raters can't be held out without training on their items. So each grouping is dealt into
folds, and the rows in one fold of each are predicted from the rows in none of those folds.

References
----------
Pahikkala et al. (2015), Toward more realistic drug-target interaction predictions, Briefings in
Bioinformatics 16, setting S4.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

from tikhon.contracts import Split
from tikhon.errors import InputError
from tikhon.plain import BoolArray, IntArray

# Each split costs a refit, but fewer folds would leave too few rows to train on.
_USUAL_SPLITS = 25


def crossed_folds(
    crossed: Sequence[IntArray], folds: int, rng: np.random.Generator | None
) -> list[Split]:
    """A split for each combination of folds. Groups are dealt in order without an ``rng``."""
    folds = min(folds, max(round(_USUAL_SPLITS ** (1 / len(crossed))), 2))
    dealt = [_places(codes, rng) % folds for codes in crossed]
    held = [[labels == fold for fold in range(folds)] for labels in dealt]
    return _usable([_split(cell) for cell in product(*held)])


def crossed_hold_out(
    crossed: Sequence[IntArray], share: float, rng: np.random.Generator
) -> list[Split]:
    """This share of each grouping's groups. They include one row's, so that some row is tested."""
    row, held = rng.integers(len(crossed[0])), []
    for codes in crossed:
        places = _places(codes, rng)
        count = int(places.max()) + 1
        held.append((places - places[row]) % count < np.clip(round(share * count), 1, count - 1))
    return _usable([_split(held)])


def _places(codes: IntArray, rng: np.random.Generator | None) -> IntArray:
    groups, places = np.unique(codes, return_inverse=True)
    return places if rng is None else rng.permutation(len(groups))[places]


def _split(held: Sequence[BoolArray]) -> Split:
    return Split(np.flatnonzero(~np.any(held, axis=0)), np.flatnonzero(np.all(held, axis=0)))


def _usable(splits: list[Split]) -> list[Split]:
    if not (splits := [split for split in splits if len(split.train) > 1 and len(split.test)]):
        raise InputError(
            "The crossed groupings leave no rows that share no group with the held-out rows. "
            "Make the one with the fewest groups a category column of X."
        )
    return splits
