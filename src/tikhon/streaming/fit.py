"""From a stream to a fitted model, in one or two passes."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tikhon.catalog import MODELS
from tikhon.contracts import Path, Summable, Summing
from tikhon.data.encoding import Encoder
from tikhon.data.sample import Sample
from tikhon.errors import InputError, look_up, require_memory
from tikhon.fitting import Prepared, Recipe
from tikhon.inference.fitted import Fitted
from tikhon.losses import Squared
from tikhon.numerics.moments import Moments
from tikhon.plain import IntArray
from tikhon.risk import CRITERIA, Criterion, HashedFolds, KFold
from tikhon.risk.estimates import RISK_NAMES, resampling
from tikhon.selection import RULES, Selection
from tikhon.streaming.cells import Cells, Dealer
from tikhon.streaming.path import CellFolds, CellPath
from tikhon.streaming.stream import Chunk, Stream
from tikhon.streaming.survey import Survey, survey

# The weight of the two made-up rows that carry the table's range into its sample.
_NEGLIGIBLE = 1e-9


@dataclass(frozen=True, eq=False)
class Summed:
    """All that is kept of a table: its cells, and the ``drawn`` rows.

    ``sample`` begins with those rows, encoded, and ``labels`` are its rows' cells.
    """

    recipe: Recipe
    encoder: Encoder
    summing: Summing
    cells: Cells
    drawn: Chunk
    sample: Sample
    labels: IntArray

    def fit(self, numbers: list[int] | None = None) -> tuple[Fitted, Path]:
        """Choose and fit a model on some of the cells, by default all. Its path comes too."""
        recipe, numbers = self.recipe, numbers or list(self.cells)
        rows = np.flatnonzero(np.isin(self.labels, [*numbers, -1]))
        count = sum(self.cells[number].rows for number in numbers)
        sample = replace(self.sample.take(rows), stands_for=count)
        folds = CellFolds(self.labels[rows], numbers)
        path = CellPath(recipe.family, sample, self.summing, self.cells, folds)
        selected = Selection(_criterion(recipe.risk) or folds, recipe.rule).select(path)
        prepared = Prepared(sample, self.encoder, None, None)
        return recipe.fitted(prepared, selected), path.whole


def streaming_models() -> str:
    return ", ".join(name for name, entry in MODELS.items() if isinstance(entry.family(), Summable))


def obstacle(recipe: Recipe, offset: Any = None) -> str | None:
    """Why a recipe can't be streamed, if it can't."""
    family, risk = recipe.family, recipe.risk
    if not isinstance(family, Summable):
        return (
            f"The {family.name} model needs all rows at once. These stream: {streaming_models()}."
        )
    if recipe.classify or not family.loss_for(0).quadratic or offset is not None:
        return "Only numbers under squared loss stream, unlike classes, counts and offsets."
    if _folds(risk) is None:
        return (
            "This estimate of risk needs all rows at once. A number of folds such as 10 streams, "
            f"and so do {', '.join(CRITERIA)}."
        )
    return None


def summed(recipe: Recipe, stream: Stream) -> Summed:
    """Read the rows, for a recipe that has no ``obstacle``."""
    folds = _folds(recipe.risk)
    assert folds is not None and isinstance(recipe.family, Summable)
    look_up("rule", recipe.rule, RULES)
    dealer = Dealer(folds, recipe.seed)
    if (found := stream.total(partial(survey, dealer))) is None:
        raise InputError("There are no rows to fit.")
    drawn, encoder = found.sample, found.encoder()
    recipe.check_columns(encoder)
    if drawn.y.ndim > 1 and not recipe.family.many_targets:
        raise InputError(f"The {recipe.family.name} model takes one target. Give y one column.")
    if drawn.time is not None:
        dealer = replace(dealer, cuts=folds.cuts(drawn.time, drawn.numbers, found.end, recipe.seed))
    sample = _sample(found, encoder, recipe.seed)
    summing = recipe.family.summing(sample, Selection(_criterion(recipe.risk) or "auto"))
    require_memory(
        12 * folds.folds * summing.size,
        f"Keeping {summing.size:,} sums for each of {folds.folds} folds",
        "Use fewer columns, levels or folds.",
    )
    if found.cells and summing.plain:
        cells = _of_used_columns(found.cells, encoder)
    else:
        cells = (
            stream.total(partial(dealer.cells, summing.add_up, summing.size, encoder)) or Cells()
        )
    if sum(cell.rows for cell in cells.values()) != found.end:
        raise InputError("The table changed between the two passes over it. Fit a copy of it.")
    labels = np.append(dealer.labels(drawn), np.full(len(sample) - len(drawn), -1))
    return Summed(recipe, encoder, summing, cells, drawn, sample, labels)


def _criterion(risk: Any) -> Any:
    if isinstance(risk, str):
        look_up("risk estimate", risk, dict.fromkeys(RISK_NAMES))
        return risk if risk in CRITERIA else None
    given = isinstance(risk, Criterion) or (callable(risk) and not hasattr(risk, "split"))
    return risk if given else None


def _folds(risk: Any) -> HashedFolds | None:
    """The cells to sum, if any will serve. A criterion needs them too, for held-out rows."""
    if _criterion(risk) or isinstance(risk, str):
        return HashedFolds() if _criterion(risk) or risk == "auto" else None
    scheme = resampling(risk)
    if isinstance(scheme, KFold) and scheme == KFold(scheme.folds):
        return HashedFolds(scheme.folds)
    return scheme if isinstance(scheme, HashedFolds) else None


def _sample(found: Survey, encoder: Encoder, seed: int) -> Sample:
    """The drawn rows and, unless they are all, two more that span the whole table's range."""
    drawn, layout = found.sample, encoder.layout
    x, groups, time = encoder.encode(drawn.table), drawn.groups, drawn.time
    codes = [
        None if one is None else np.unique(one, return_inverse=True)[1] for one in (groups, time)
    ]
    weights = drawn.weights / drawn.weights.mean()
    sample = Sample(x, drawn.y, weights, layout, Squared(), None, codes[0], codes[1], seed)
    if len(drawn) < found.end:
        sample = sample.take(np.append(np.arange(len(drawn)), [0, 0]))
        ends = np.array([found.low, found.high])
        sample.x[-2:] = np.hstack([ends[:, encoder.used], np.tile([[0], [1]], len(layout.flags))])
        for j, category in layout.categories.items():
            sample.x[-2:, j] = 0, len(category.levels) - 1
        sample.y[-2:] = ends[:, encoder.width :].reshape(sample.y[-2:].shape)
        sample.weights[-2:] = _NEGLIGIBLE
        sample.weights[:] /= sample.weights.mean()
    return replace(sample, stands_for=found.end)


def _of_used_columns(cells: Cells, encoder: Encoder) -> Cells:
    def narrowed(sums: Moments) -> Moments:
        used = np.append(encoder.used, np.arange(encoder.width, len(sums.mean)))
        return Moments(sums.weight, sums.mean[used], sums.cross[np.ix_(used, used)])

    return Cells({k: replace(cell, sums=narrowed(cell.sums)) for k, cell in cells.items()})
