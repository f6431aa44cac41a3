"""Ridge with a strength for each block of a banded design."""
