"""Tools that explain why a model was chosen, and how good it is."""
