"""Vast weights in a table that is never held whole, judged as ``dominance`` judges them."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tikhon import dominance
from tikhon.contracts import Selected
from tikhon.plain import FloatArray
from tikhon.streaming.stream import Chunk, Stream, joined
from tikhon.streaming.surveyed import Surveyed


@dataclass(frozen=True, eq=False)
class Heavy:
    """The ``most`` heaviest ``rows``, lightest first, and the totals of the ``rest``'s weights and
    of their squares."""

    most: int
    rows: Chunk
    rest: FloatArray

    @classmethod
    def among(cls, stream: Stream, rows: Surveyed) -> "Heavy | None":
        """By a further pass, if the weights are vast."""
        (total, squares, _), count = rows.found.weights, rows.found.end
        if rows.is_whole or rows.counted or not dominance.are_vast(total**2 / squares, count):
            return None
        # Capped rows are worth at least their number, so the cap is the weight of one of these.
        return stream.total(partial(cls.of, int(dominance.least_worth(count)) + 2))

    @classmethod
    def of(cls, most: int, chunk: Chunk, rest: FloatArray | float = 0.0) -> "Heavy":
        order = np.argsort(chunk.weights, kind="stable")
        light = chunk.weights[order[:-most]]
        return cls(most, chunk.take(order[-most:]), rest + np.array([light.sum(), light @ light]))

    def __add__(self, other: "Heavy") -> "Heavy":
        return Heavy.of(self.most, joined([self.rows, other.rows]), self.rest + other.rest)

    def cap(self, count: int) -> float:
        return dominance.weight_cap(self.rows.weights, count, *self.rest)

    def are_precisions(self, rows: Surveyed, capped: Selected) -> bool:
        links = capped.model.predict(rows.encoder.encode(self.rows.table))
        own = rows.loss.risk(self.rows.y, self.rows.with_offset(links))
        held, predictions = capped.held_out
        usual = rows.drawn.sample.row_losses(held, predictions[:, None])
        return dominance.are_precise(own, usual)

    def caution(self, rows: Surveyed) -> str:
        (total, squares, _), count = rows.found.weights, rows.found.end
        capped = int(np.sum(self.rows.weights > self.cap(count)))
        return dominance.name_vast(count, total**2 / squares, capped)


def capped_weights(cap: float, chunk: Chunk) -> Chunk:
    return replace(chunk, weights=np.minimum(chunk.weights, cap))
