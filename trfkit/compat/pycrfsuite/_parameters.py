"""CRFsuite's trainers and their parameters, and the `CRF` that they amount to."""

from collections.abc import Mapping
from typing import Any

from trfkit._core import checks
from trfkit._core.errors import ParameterError
from trfkit._native.optim import MAX_PAIRS

_UNLIMITED = 2**31 - 1
_LONG_NAMES = {"averaged-perceptron": "ap", "passive-aggressive": "pa"}
_OUR_NAMES = {"l2sgd": "sgd", "ap": "perceptron"}
_LINE_SEARCHES = "MoreThuente", "Backtracking", "StrongBacktracking"

_FEATURES = {
    "feature.minfreq": 0.0,
    "feature.possible_states": False,
    "feature.possible_transitions": False,
}
_PASSES = {"max_iterations": 100, "epsilon": 0.0}
# A default's type is the parameter's.
DEFAULTS: dict[str, dict[str, Any]] = {
    "lbfgs": {
        **_FEATURES,
        "c1": 0.0,
        "c2": 1.0,
        "max_iterations": _UNLIMITED,
        "num_memories": 6,
        "epsilon": 1e-5,
        "period": 10,
        "delta": 1e-5,
        "linesearch": "MoreThuente",
        "max_linesearch": 20,
    },
    "l2sgd": {
        **_FEATURES,
        "c2": 1.0,
        "max_iterations": 1000,
        "period": 10,
        "delta": 1e-6,
        "calibration.eta": 0.1,
        "calibration.rate": 2.0,
        "calibration.samples": 1000.0,
        "calibration.candidates": 10,
        "calibration.max_trials": 20,
    },
    "ap": {**_FEATURES, **_PASSES},
    "pa": {**_FEATURES, "type": 1, "c": 1.0, "error_sensitive": True, "averaging": True, **_PASSES},
    "arow": {**_FEATURES, "variance": 1.0, "gamma": 1.0, **_PASSES},
}

NO_EFFECT = "Has no effect: trfkit has one line search, and finds the rate for l2sgd itself."
HELP = {
    "feature.minfreq": "Leave out pairs whose values add up to less than this.",
    "feature.possible_states": "Give a weight to every (attribute, label) pair, seen or not.",
    "feature.possible_transitions": "Give a weight to every pair of labels, seen or not.",
    "c1": "The penalty on the sum of the weights' sizes.",
    "c2": "The penalty on the sum of the weights' squares.",
    "max_iterations": "Stop after this many iterations, or passes over the data.",
    "num_memories": "How many moves L-BFGS remembers.",
    "epsilon": "Stop at this mean loss; for lbfgs, at this ratio of gradient norm to weight norm.",
    "period": "The number of iterations that delta looks back over.",
    "delta": "Stop once a period lowers the objective by less than this fraction.",
    "type": "The passive-aggressive rule: 0 has no slack, 1 is PA-I and 2 is PA-II.",
    "c": "How aggressive the passive-aggressive steps may be.",
    "error_sensitive": "Ask for a wider margin where more labels are wrong.",
    "averaging": "Keep the average of the weights over all steps.",
    "variance": "Each weight's variance at the start.",
    "gamma": "How strongly AROW resists changing the weights.",
}


def algorithm_name(given: Any) -> str:
    name = given.lower() if isinstance(given, str) else given
    name = checks.choice("algorithm", name, [*DEFAULTS, *_LONG_NAMES])
    return _LONG_NAMES.get(name, name)


def converted(name: str, value: Any, default: Any) -> Any:
    """The value in its parameter's type. Numbers may come as text, as from a command line."""
    if isinstance(default, str):
        return checks.choice(name, value, _LINE_SEARCHES)
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise ParameterError(f"{name} must be a number, not {value!r:.40}") from None
    lowest = float("-inf") if name == "feature.minfreq" else 0.0
    return type(default)(checks.number(name, number, lowest))


def crf_arguments(algorithm: str, params: Mapping[str, Any]) -> dict[str, Any]:
    own: dict[str, Any]
    if algorithm == "lbfgs":
        # A period of 0 turns the test off. Once the objective is provably within delta of the
        # optimum, no period can gain more, so there is no need to wait one out.
        delta = params["delta"] if params["period"] else 0.0
        memory = min(params["num_memories"], MAX_PAIRS)
        options = {"memory": memory, "plateau": delta, "period": params["period"] or 1}
        # The limit is left to `should_stop`: users set it on purpose, and expect no warning.
        own = {
            "l1": params["c1"],
            "l2": params["c2"],
            "tolerance": delta,
            "max_iterations": _UNLIMITED,
        }
    elif algorithm == "l2sgd":
        options = {"period": params["period"]}
        own = {"l2": params["c2"], "tolerance": params["delta"]}
    else:
        names = "c", "error_sensitive", "averaging", "variance", "gamma"
        options = {name: params[name] for name in names if name in params}
        if algorithm == "pa":
            options["variant"] = checks.integer("type", params["type"], 0, 2)
        if algorithm == "arow":
            options["averaging"] = False
        own = {"tolerance": params["epsilon"]}
    return {
        "algorithm": _OUR_NAMES.get(algorithm, algorithm),
        "pairs": "all" if params["feature.possible_states"] else "seen",
        "transitions": "all" if params["feature.possible_transitions"] else "seen",
        "min_count": params["feature.minfreq"],
        "max_iterations": params["max_iterations"],
        "patience": None,
        "algorithm_options": options,
    } | own


def should_stop(algorithm: str, params: Mapping[str, Any], line: Mapping[str, float]) -> bool:
    """Whether CRFsuite's L-BFGS would stop here, by the two rules that `CRF` lacks."""
    return algorithm == "lbfgs" and (
        line["iteration"] == params["max_iterations"]
        or line["gradient_norm"] <= params["epsilon"] * max(line["weight_norm"], 1)
    )
