"""Helpers for lists of sequences."""

from collections.abc import Iterable
from typing import Any

__all__ = ["flatten"]


def flatten(y: Iterable[Iterable[Any]]) -> list[Any]:
    """Every sequence's items in one list."""
    return [item for sequence in y for item in sequence]
