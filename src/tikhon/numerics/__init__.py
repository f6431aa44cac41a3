"""Arrays in, arrays out: the numerical methods that several families share."""
