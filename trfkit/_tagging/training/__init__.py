"""From rows of attributes and their labels to weights."""
