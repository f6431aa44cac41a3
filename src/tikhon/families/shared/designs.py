"""Making a design from drawn rows and a ``basis`` argument."""

from dataclasses import replace
from typing import Any

from tikhon.bases import Polynomial, basis_named
from tikhon.bases.design import BasisDesign, Design, numeric_columns, terms_at
from tikhon.data.drawn import Drawn
from tikhon.errors import InputError, require_memory
from tikhon.plain import FloatArray, is_sparse


def design_for(drawn: Drawn, basis: Any, standardize: bool = True) -> Design:
    """Without ``standardize`` a penalty falls on raw weights, so monomials are left raw."""
    layout = drawn.sample.layout
    if basis is None:
        return Design(layout)
    given = basis_named(basis)
    if isinstance(given, Polynomial) and not standardize:
        given = replace(given, rescale=False)
    x, weights = numeric_points(drawn)
    adapted = given.adapt(x, weights)
    return BasisDesign(layout, adapted, terms_at(adapted, x[:2]).shape[1], adapted is not given)


def numeric_points(drawn: Drawn) -> tuple[FloatArray, FloatArray]:
    """The columns that a basis expands, and their weights."""
    (x, weights), numeric = drawn.points(), numeric_columns(drawn.sample.layout)
    if not len(numeric):
        raise InputError("A basis expands numeric columns, and X has only categories. Drop basis.")
    if is_sparse(x):
        require_memory(x.shape[0] * x.shape[1], "A basis, whose terms are dense,", "Drop basis.")
        return x.toarray(), weights
    return x if len(numeric) == x.shape[1] else x[:, numeric], weights
