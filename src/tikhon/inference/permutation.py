"""How much a model leans on each column, told from its predictions alone."""

import numpy as np

from tikhon.contracts import Model
from tikhon.data.layout import Layout
from tikhon.plain import FloatArray, IntArray

IMPORTANCE_TABLE = "Columns that matter"

_MOST_CELLS = 2**22


def shuffle_effects(model: Model, x: FloatArray, layout: Layout, columns: IntArray) -> FloatArray:
    """How far the link moves when each of these columns takes another row's value.

    For a column with an effect of its own, that is the effect's standard deviation.
    """
    # The copies of a wide table are made a few columns at a time.
    batches = np.array_split(
        columns, min(len(columns) * x.size // _MOST_CELLS + 1, len(columns) or 1)
    )
    return np.concatenate([_of_batch(model, x, layout, batch) for batch in batches])


def shuffled(x: FloatArray) -> FloatArray:
    """For each row, the other row whose cells it takes."""
    return np.roll(x, len(x) // 3 + 1, axis=0)


def _of_batch(model: Model, x: FloatArray, layout: Layout, columns: IntArray) -> FloatArray:
    moved = np.tile(x, (len(columns) + 1, 1, 1))
    for place, column in enumerate(columns):
        together = [column, *(flag for flag, owner in layout.flags.items() if owner == column)]
        moved[place][:, together] = shuffled(x[:, together])
    links = model.predict(moved.reshape(-1, layout.width)).reshape(len(columns) + 1, -1)
    return np.sqrt(np.square(links[:-1] - links[-1]).sum(axis=1) / (2 * len(x)))
