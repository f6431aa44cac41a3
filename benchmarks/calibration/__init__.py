"""Whether errors and intervals are true, for every estimator on rows as they really come."""
