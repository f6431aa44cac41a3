"""Model files from every released format open, and predict what they did then."""

import numpy as np
import pytest
import saved_models
from numpy.testing import assert_allclose

import tikhon as tk


@pytest.mark.parametrize(
    "path", sorted(saved_models.FOLDER.glob("*/*.tikhon")), ids=lambda path: path.stem
)
def test_a_released_file_opens_whole(path):
    model, (x, _) = tk.load(path), saved_models.table(path.stem.replace("_", " "))
    assert_allclose(
        saved_models.outputs(model, x[:10]), np.loadtxt(path.with_suffix(".txt")), 1e-7, 1e-9
    )
    assert len(model.summary().to_frame())


def test_every_kind_of_model_has_a_file():
    assert [
        name for name, _ in saved_models.estimators() if not saved_models.file_of(name).exists()
    ] == []
