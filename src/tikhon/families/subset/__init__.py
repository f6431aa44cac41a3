"""Best subsets."""
