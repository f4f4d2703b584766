"""Language models: what they share, and a package for each kind."""
