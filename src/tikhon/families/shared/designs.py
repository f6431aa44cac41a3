"""Making a design from a sample and a ``basis`` argument."""

from dataclasses import replace
from typing import Any

from tikhon.bases import Polynomial, basis_named
from tikhon.bases.design import BasisDesign, Design, numeric_columns, terms_at
from tikhon.data.sample import Sample
from tikhon.errors import InputError, require_memory
from tikhon.plain import FloatArray, is_sparse


def design_for(sample: Sample, basis: Any, standardize: bool = True) -> Design:
    """Without ``standardize`` a penalty falls on raw weights, so monomials are left raw."""
    if basis is None:
        return Design(sample.layout)
    given = basis_named(basis)
    if isinstance(given, Polynomial) and not standardize:
        given = replace(given, rescale=False)
    x = numeric_part(sample)
    adapted = given.adapt(x, sample.weights)
    return BasisDesign(
        sample.layout, adapted, terms_at(adapted, x[:2]).shape[1], adapted is not given
    )


def numeric_part(sample: Sample) -> FloatArray:
    """The columns that a basis expands."""
    x, numeric = sample.x, numeric_columns(sample.layout)
    if not len(numeric):
        raise InputError("A basis expands numeric columns, and X has only categories. Drop basis.")
    if is_sparse(x):
        require_memory(x.shape[0] * x.shape[1], "A basis, whose terms are dense,", "Drop basis.")
        return x.toarray()
    return x if len(numeric) == x.shape[1] else x[:, numeric]
