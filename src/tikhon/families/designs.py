"""Making a design from a sample and a ``basis`` argument."""

from typing import Any

from tikhon.data.sample import Sample
from tikhon.models.design import Design


def design_for(sample: Sample, basis: Any) -> Design:
    if basis is not None:
        raise NotImplementedError
    return Design(sample.layout)
