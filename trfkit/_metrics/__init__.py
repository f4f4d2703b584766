"""Scores of predictions. They know nothing of any model."""
