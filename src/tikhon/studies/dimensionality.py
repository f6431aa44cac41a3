"""How thinly a table fills its space, and how many dimensions it really has."""

from dataclasses import dataclass
from math import lgamma, log, pi, sqrt
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tikhon.data.findings import learn_encoding
from tikhon.data.table import Table, as_table
from tikhon.errors import InputError
from tikhon.numerics.scaling import mean_and_spread
from tikhon.numerics.threads import row_blocks
from tikhon.plain import FloatArray, IntArray, Matrix, is_sparse
from tikhon.summary import Summary, show

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NEIGHBOURHOOD = 0.1
"""The share of the rows that the cube of ``Diagnosis.cube_edge`` holds."""

# A larger table is measured on a random sample of its rows, and distances from fewer still.
_MOST_ROWS, _MOST_CELLS, _QUERIES = 20_000, 4_000_000, 1000
_FEWEST_ROWS = 5
_USUAL_NEIGHBOURS, _MOST_NEIGHBOURS = 10, 100


def cube_edge(share: Any, dimension: Any) -> Any:
    """The edge of the cube that holds a share of uniform data in the unit cube."""
    return share ** (1 / dimension)


def nearest_to_centre(rows: int, dimension: Any) -> Any:
    """The median distance from the unit ball's centre to the nearest of some uniform points."""
    return (-np.expm1(-log(2) / rows)) ** (1 / dimension)


def nearer_an_edge(rows: int, dimension: int) -> float:
    """The share of uniform points in a cube that lie nearer a face than any other point."""
    gap = np.geomspace(1e-6 / (rows * dimension), 0.5, 4000)[:-1]
    density = 2 * dimension * (1 - 2 * gap) ** (dimension - 1)
    # The ball that reaches from a point to its nearest face lies inside the cube.
    ball = np.exp(dimension * np.log(sqrt(pi) * gap) - lgamma(dimension / 2 + 1))
    return min(float(np.trapezoid(density * gap * (1 - ball) ** (rows - 1), np.log(gap))), 1)


def own_projection(dimension: int) -> float:
    """How many standard deviations out a Gaussian point lies, along its own direction."""
    return sqrt(dimension - 0.5)


class Comparison(NamedTuple):
    """A property of the table, and its value if the columns were independent."""

    measured: float
    closed_form: float


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """The geometry of a table's numeric columns.

    Attributes
    ----------
    rows, columns : int
    intrinsic_dimension : float
        The dimension of the surface that the rows lie near, judged from 10 neighbours of each.
    linear_dimension : int
        How many principal components hold 95% of the standardized variance.
    rows_per_axis : Comparison
        The one-column sample that is as dense: ``rows ** (1 / d)``, with the intrinsic dimension
        and with the number of columns as d.
    cube_edge : Comparison
        The share of each column's ranks that a central cube must span to hold 10% of the rows.
    nearest_to_centre : Comparison
        The distance from the centre to the nearest row, with the table mapped to the unit ball.
    nearer_an_edge : Comparison
        The share of rows that are nearer an edge of the ranks' cube than any other row.
    own_projection : Comparison
        How far out a typical row lies in its own direction, in the other rows' deviations.
    neighbours, dimensions : ndarray
        The intrinsic dimension at each scale. Noise raises it among the nearest neighbours.
    explained : ndarray
        The cumulative share of variance that the principal components hold.
    cube_edges : ndarray
        The edge of the smallest central cube that holds each measured row, in rising order.
    """

    rows: int
    columns: int
    intrinsic_dimension: float
    linear_dimension: int
    rows_per_axis: Comparison
    cube_edge: Comparison
    nearest_to_centre: Comparison
    nearer_an_edge: Comparison
    own_projection: Comparison
    neighbours: IntArray
    dimensions: FloatArray
    explained: FloatArray
    cube_edges: FloatArray
    notes: list[str]

    def summary(self) -> Summary:
        """Each property beside its closed form. It prints well, and has ``to_frame()``."""
        properties = {
            "rows per axis, at equal density": self.rows_per_axis,
            f"edge of a cube that holds {NEIGHBOURHOOD:.0%} of the rows": self.cube_edge,
            "distance from the centre to the nearest row": self.nearest_to_centre,
            "share of rows nearer an edge than another row": self.nearer_an_edge,
            "deviations out, in a row's own direction": self.own_projection,
        }
        measured, closed = np.array(list(properties.values())).T
        facts = {
            "rows": self.rows,
            "numeric columns": self.columns,
            "intrinsic dimension": round(self.intrinsic_dimension, 1),
            "components for 95% of the variance": self.linear_dimension,
        }
        table = {"property": list(properties), "measured": measured, "independent columns": closed}
        tables = {"Properties of the sample": table}
        return Summary("Dimensionality", facts, tables, [*self._advice(), *self.notes])

    def plot(self) -> "Figure":
        """A Matplotlib figure of the neighbourhoods' size, and of both kinds of dimension."""
        from tikhon.plots.geometry import geometry

        shares = np.arange(1, len(self.cube_edges) + 1) / len(self.cube_edges)
        edges = shares, self.cube_edges, cube_edge(shares, self.columns)
        return geometry(edges, self.neighbours, self.dimensions, self.explained, self.columns)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _advice(self) -> list[str]:
        advice = []
        half = self.columns / 2
        if self.intrinsic_dimension < half and self.linear_dimension <= half:
            advice.append("The columns move together, so the table is simpler than it is wide.")
        if np.fmax(*self.rows_per_axis) < 5:
            advice.append("Rows have few close neighbours, so local averaging will be coarse.")
        else:
            advice.append("Rows have close neighbours, so local averaging can work.")
        return advice


def diagnose(X: Any, *, random_state: int = 0) -> Diagnosis:
    """Measure the properties of high-dimensional samples on a table, beside their closed forms.

    Parameters
    ----------
    X : array, sparse matrix or frame
        Its numeric and date columns are used, with missing cells filled by the mean.
    random_state : int
        The seed for breaking ties between ranks, and for sampling a large table.

    Returns
    -------
    Diagnosis
    """
    from scipy.special import ndtri

    rng, table = np.random.default_rng(random_state), as_table(X)
    z, notes = _standardized(table, rng)
    (count, width), ranks = z.shape, _ranks(z, rng)
    # Rows are in random order, so the first of them are a fair sample.
    gaps = 0.5 - np.abs(ranks - 0.5).max(axis=1)
    edges, normal = np.sort(1 - 2 * gaps), ndtri(ranks)
    lonely = gaps[:_QUERIES] < _neighbour_distances(ranks, 1)[:, 0]
    neighbours, dimensions = _dimensions(z)
    usual = dimensions[neighbours <= _USUAL_NEIGHBOURS]
    intrinsic = float(np.clip(usual[-1], 1, width)) if len(usual) else np.nan
    variances = np.linalg.eigvalsh(z.T @ z if width < count else z @ z.T)[::-1]
    explained = np.cumsum(variances) / variances.sum()
    return Diagnosis(
        len(table),
        width,
        intrinsic,
        int(np.searchsorted(explained, 0.95)) + 1,
        Comparison(len(table) ** (1 / intrinsic), len(table) ** (1 / width)),
        Comparison(float(np.quantile(edges, NEIGHBOURHOOD)), cube_edge(NEIGHBOURHOOD, width)),
        Comparison(_nearest_in_ball(normal), float(nearest_to_centre(count, width))),
        Comparison(float(lonely.mean()), nearer_an_edge(count, width)),
        Comparison(_own_projection(normal), own_projection(width)),
        neighbours,
        dimensions,
        explained,
        edges,
        notes,
    )


def _standardized(table: Table, rng: np.random.Generator) -> tuple[FloatArray, list[str]]:
    """The varying numeric columns of some rows in random order, and what was left out."""
    if len(table) < _FEWEST_ROWS:
        raise InputError(f"A diagnosis needs at least {_FEWEST_ROWS} rows, not {len(table)}.")
    encoder, x = learn_encoding(table, np.ones(len(table)))
    count = min(len(table), _MOST_ROWS, max(_MOST_CELLS // x.shape[1], 50))
    x = x[rng.choice(len(table), count, replace=False)]
    mean, spread = mean_and_spread(x, np.ones(count))
    usable = spread[: len(encoder.used)] > 0
    usable[list(encoder.layout.categories)] = False
    if not usable.any():
        raise InputError("X has no numeric column that varies, so it has no geometry to measure.")
    notes = []
    if left := [*encoder.ignored, *(encoder.layout.names[j] for j in np.flatnonzero(~usable))]:
        names = show(np.array(left, dtype=object))
        notes.append(f"Left out as text or constant: {names}" + "." * (len(left) <= 6))
    if count < len(table):
        notes.append(f"Distances, and their closed forms, are for a random {count:,} of the rows.")
    used = np.flatnonzero(usable)
    columns = x[:, used].toarray() if is_sparse(x) else x[:, used]
    return (columns - mean[used]) / spread[used], notes


def _ranks(z: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Each column spread evenly over (0, 1), so that independent columns fill the unit cube."""
    count = len(z)
    shuffles = rng.permuted(np.tile(np.arange(count), (z.shape[1], 1)), axis=1)
    # Each column breaks its ties in another order, or ties would look like dependence.
    order = np.take_along_axis(shuffles, np.take_along_axis(z.T, shuffles, 1).argsort(axis=1), 1)
    ranks = np.empty(order.shape)
    np.put_along_axis(ranks, order, (np.arange(count) + rng.random(order.shape)) / count, 1)
    return ranks.T


def _neighbour_distances(x: Matrix, count: int) -> FloatArray:
    """From each of the first rows to its nearest few others, in rising order."""
    lengths, parts = np.vecdot(x, x), []
    for block in row_blocks(min(len(x), _QUERIES), len(x)):
        squares = x[block] @ x.T
        squares *= -2
        squares += lengths
        np.fill_diagonal(squares[:, block], np.inf)
        nearest = np.argpartition(squares, count - 1, axis=1)[:, :count]
        near = np.take_along_axis(squares, nearest, 1) + lengths[block, None]
        # The expansion above loses the digits of very short distances.
        for row in np.flatnonzero(near.min(axis=1) < 1e-10 * lengths[block]):
            near[row] = np.sum((x[nearest[row]] - x[block.start + row]) ** 2, axis=1)
        parts.append(np.sqrt(np.sort(near, axis=1)))
    return np.concatenate(parts)


def _dimensions(z: FloatArray) -> tuple[IntArray, FloatArray]:
    """Levina and Bickel's estimate, with its inverse averaged over rows, for 2, 3, ... neighbours.

    In d dimensions the logarithm of the k-th distance over a nearer one has the mean 1 / d.
    """
    z = z[list({row.tobytes(): number for number, row in enumerate(z)}.values())]
    most = min(_MOST_NEIGHBOURS, len(z) - 1)
    neighbours = np.arange(2, most + 1)
    logs = np.log(np.maximum(_neighbour_distances(z, most), 1e-300)).mean(axis=0)
    inverse = logs[1:] - np.cumsum(logs)[:-1] / (neighbours - 1)
    # On a lattice the nearest neighbours are all equally far, which fits any dimension.
    return neighbours, 1 / np.where(inverse > 1e-9, inverse, 1 / z.shape[1])


def _nearest_in_ball(normal: FloatArray) -> float:
    """The least radius, under the map that makes independent normal columns uniform in a ball."""
    from scipy.special import gammainc, hyp1f1

    shape, half = normal.shape[1] / 2, float(np.vecdot(normal, normal).min()) / 2
    if (inside := gammainc(shape, half)) > 1e-300:
        return float(inside ** (0.5 / shape))
    series = log(hyp1f1(1, shape + 1, half)) - half - lgamma(shape + 1)
    return float(np.exp((shape * log(half) + series) * 0.5 / shape))


def _own_projection(normal: FloatArray) -> float:
    queries = normal[:200]
    along, own = queries @ normal.T, np.vecdot(queries, queries)
    mean = (along.sum(axis=1) - own) / (len(normal) - 1)
    variance = (np.vecdot(along, along) - own**2) / (len(normal) - 1) - mean**2
    return float(np.median((own - mean) / np.sqrt(np.maximum(variance, 1e-300))))
