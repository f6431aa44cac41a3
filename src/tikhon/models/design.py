"""The columns that a linear model weighs."""

from dataclasses import dataclass

from tikhon.data.layout import Layout
from tikhon.plain import IntArray, Matrix, Plain


@dataclass(frozen=True, eq=False)
class Design(Plain):
    """Encoded columns with categories as indicators. A basis extends this."""

    layout: Layout

    @property
    def depends_on_rows(self) -> bool:
        """Whether other training rows would give other columns, so that each fold needs its own."""
        return False

    @property
    def names(self) -> tuple[str, ...]:
        return self.layout.expanded_names

    @property
    def sources(self) -> IntArray:
        """For each design column, the encoded column whose ``keep`` and penalty factor it takes."""
        return self.layout.sources

    @property
    def units(self) -> IntArray:
        """A rising label per design column. Those that share one are a category's indicators,
        and enter or leave a sparse model together."""
        return self.layout.sources

    def matrix(self, x: Matrix) -> Matrix:
        return self.layout.expand(x)
