"""Checks of arguments, whose errors name the argument."""

import math
from collections.abc import Collection
from numbers import Integral, Real

from trfkit._core.errors import ParameterError


def number(name: str, value: object, low: float = 0.0, high: float = math.inf) -> float:
    """`value` as a finite float from `low` to `high`."""
    if isinstance(value, Real) and math.isfinite(value) and low <= float(value) <= high:
        return float(value)
    raise ParameterError(f"{name} must be a finite number{_span(low, high)}, not {value!r}")


def integer(name: str, value: object, low: int = 0, high: float = math.inf) -> int:
    """`value` as an int from `low` to `high`."""
    if isinstance(value, Integral) and not isinstance(value, bool) and low <= int(value) <= high:
        return int(value)
    raise ParameterError(f"{name} must be a whole number{_span(low, high)}, not {value!r}")


def choice(name: str, value: object, options: Collection[str]) -> str:
    if isinstance(value, str) and value in options:
        return value
    raise ParameterError(f"{name} must be one of {', '.join(options)}, not {value!r}")


def seed(value: object) -> int:
    return integer("seed", value, 0, 2**63 - 1)


def _span(low: float, high: float) -> str:
    if high < math.inf:
        return f" from {low:,} to {high:,}"
    return f" of at least {low:,}" if low > -math.inf else ""
