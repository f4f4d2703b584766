"""Pictures of plain arrays and labels. They need the `plots` extra."""
