import numpy as np
import pytest

from tikhon.data.row_keys import row_keys


@pytest.mark.parametrize("step", [1, 0.5, 0.1, 1000])
def test_every_row_of_a_grid_has_its_own_key(step):
    x = step * (np.indices((9,) * 5).reshape(5, -1).T - 4.0)
    assert len(np.unique(row_keys(x))) == len(x)
