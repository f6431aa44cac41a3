"""Window sums and local fits."""
