"""A log-linear tagger's arguments, checked, and completed from its template and the defaults."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import ParameterError
from trfkit._core.parallel import thread_count
from trfkit._optim.batch import MAX_PAIRS
from trfkit._tagging.features.templates import Templates

# Each trainer's `algorithm_options`, with their defaults. A plateau of None depends on the data.
_QUASI_NEWTON = {"memory": 10, "plateau": None, "period": 10, "sgd_passes": 20}
_WITH_PARTS = {"sgd_passes": 10, "period": 2}  # Longer training only fits the noise there.
OPTIONS: dict[str, dict[str, Any]] = {
    "lbfgs": _QUASI_NEWTON,
    "owlqn": _QUASI_NEWTON,
    **{
        name: {"plateau": 0.0, "period": 10}
        for name in ("cg-prp", "cg-fr", "steepest", "iis", "gis")
    },
    "sgd": {"rate": None, "period": 10},
    "perceptron": {"averaging": True},
    "pa": {"c": 1.0, "variant": 1, "error_sensitive": True, "averaging": True},
    "arow": {"variance": 1.0, "gamma": 1.0, "averaging": True},
    "max-margin": {"rate": None, "period": 10, "averaging": True},
}
UNPENALIZED = ("perceptron", "pa", "arow")
BY_MARGIN = (*UNPENALIZED, "max-margin")

NO_PARTS = (*BY_MARGIN, "gis", "iis")  # These count the weights of whole labels.
_PAIRS = ("seen", "common", "all")
_RANGES = {"variant": (0, 2), "sgd_passes": (0, 10_000), "memory": (1, MAX_PAIRS)}


class PairChoice(NamedTuple):
    """Which (attribute, label) and (label, label) pairs get a weight."""

    states: str  # "seen", "common", "parts" or "all"
    transitions: str  # "seen", "common", "all" or "none"
    min_count: float | None  # The least sum of values that a pair needs.
    may_split: bool = False  # Whether a new chain with enough spans tells their ends apart.
    is_signed: bool = False  # Whether negative values count against a cut-off, as in CRFsuite.

    @classmethod
    def of(cls, params: Mapping[str, Any], templates: Templates | None) -> "PairChoice":
        states, transitions = params["pairs"], params["transitions"]
        if states is None:
            states = "seen" if templates is None else templates.settings.get("pairs", "seen")
            states = "common" if states == "parts" and params["algorithm"] in NO_PARTS else states
        if transitions is None:
            usual = "common" if states == "parts" else states
            transitions = usual if templates is None or templates.has_transitions else "none"
        return cls(
            checks.choice("pairs", states, (*_PAIRS, "parts")),
            checks.choice("transitions", transitions, (*_PAIRS, "none")),
            _optional(params, "min_count", checks.number, -np.inf),
        )


@dataclass(frozen=True)
class Recipe:
    """What a trainer is told. Checkpoints are fingerprinted by these names and values."""

    algorithm: str
    l1: float
    l2: float
    tolerance: float | None
    max_iterations: int | None
    patience: int | None
    options: Mapping[str, Any]
    template_plateau: float  # 0 if the template names none.
    seed: int
    threads: int

    @classmethod
    def of(cls, params: Mapping[str, Any], templates: Templates | None, local: bool) -> "Recipe":
        preset = {} if templates is None else templates.settings
        algorithm = checks.choice("algorithm", params["algorithm"], OPTIONS)
        if local and algorithm in BY_MARGIN:
            raise ParameterError(f"{algorithm} normalises nothing, so it cannot train a MEMM")
        l1, l2 = checks.number("l1", params["l1"]), _optional(params, "l2", checks.number)
        if l2 is None:
            l2 = 0.0 if algorithm in UNPENALIZED else float(preset.get("l2", 1))
        if l1 and algorithm not in ("lbfgs", "owlqn"):
            raise ParameterError(f"{algorithm} cannot train with an L1 penalty; give `l1=0`")
        if l2 and algorithm in UNPENALIZED:
            raise ParameterError(f"{algorithm} takes no penalty; leave `l2=` out")
        return cls(
            algorithm,
            l1,
            l2,
            _optional(params, "tolerance", checks.number),
            _optional(params, "max_iterations", checks.integer, 1),
            _optional(params, "patience", checks.integer, 1),
            _options(algorithm, params["algorithm_options"], preset.get("pairs") == "parts"),
            float(preset.get("plateau", 0)),
            checks.seed(params["seed"]),
            thread_count(params["threads"]),
        )


def label_margins(
    class_weight: Any, labels: list[Any], counts: np.ndarray, algorithm: str
) -> np.ndarray:
    """By how much each gold label should win.

    In the likelihood, a margin of ln c counts every rival labelling c times for each such token
    that it gets wrong. Max-margin's is the cost of the error itself.
    """
    costs = np.ones(len(labels))
    if isinstance(class_weight, str) and class_weight == "balanced":
        costs = counts.clip(min=1).mean() / counts.clip(min=1)
    elif isinstance(class_weight, Mapping):
        names = list(map(str, labels))  # A saved model's keys are strings.
        for label, cost in class_weight.items():
            number = names.index(checks.choice("a key of class_weight", str(label), names))
            costs[number] = checks.number(f"class_weight[{label!r}]", cost, 1e-6, 1e6)
    elif class_weight is not None:
        raise ParameterError(f'class_weight must be a dict or "balanced", not {class_weight!r:.40}')
    return costs if algorithm == "max-margin" else np.log(costs)


def _optional(params: Mapping[str, Any], name: str, check: Any, *limits: float) -> Any:
    return None if params[name] is None else check(name, params[name], *limits)


def _options(algorithm: str, given: Any, has_parts: bool) -> dict[str, Any]:
    defaults = OPTIONS[algorithm]
    if has_parts and defaults is _QUASI_NEWTON:
        defaults = defaults | _WITH_PARTS
    if not isinstance(given, Mapping | None):
        raise ParameterError(f"algorithm_options must be a dict, not {given!r:.40}")
    for name, value in (given or {}).items():
        default = defaults[checks.choice(f"an option of {algorithm}", name, defaults)]
        if isinstance(default, bool):
            if value not in (False, True):
                raise ParameterError(f"{name} must be True or False, not {value!r:.40}")
        elif isinstance(default, int):
            checks.integer(name, value, *_RANGES.get(name, (1,)))
        elif checks.number(name, value) == 0 and name != "plateau":
            raise ParameterError(f"{name} must be above 0")
    return defaults | dict(given or {})
