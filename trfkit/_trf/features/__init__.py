"""The sparse features: their templates, their counts, and the tree that holds them."""
