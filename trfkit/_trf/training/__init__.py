"""The stages that fit a field."""
