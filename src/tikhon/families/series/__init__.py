"""Series of polynomials, waves or bumps."""
