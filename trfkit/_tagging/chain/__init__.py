"""From rows of attributes to a trellis of scores, and all that can be inferred from it."""
