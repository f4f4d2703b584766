"""What keeps the models, pickles and checkpoints of earlier releases opening.

The rest of the package knows only today's layout. `tests/released/` holds the files that this
serves, and docs/model-format.md describes each format.
"""

import pkgutil
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Params = dict[str, Any]
State = tuple[dict[str, Any], dict[str, Any]]


def _tagger(_: Params, state: State | None) -> None:
    if state is None or "templates" not in state[0]["features"]:
        return
    features = state[0]["features"] = dict(state[0]["features"])
    by_name = any(line.replace(" ", "").startswith("@keys") for line in features["templates"])
    features.setdefault("keys", "names" if by_name else "legacy")
    if "spaced_tokens" not in features["schema"]:
        return
    # A letter for each column of the training file: w for input, l for the label and i for the id.
    schema = features["schema"] = dict(features["schema"], is_text="word_break_ends" in state[1])
    usual = "w" * min(schema["label"], 1 << 16) + "l"
    roles = schema.pop("roles", None) or usual.ljust(min(schema["columns"], 1 << 16) + 1, "w")
    schema["layout"] = {
        "separator": "\t" if schema.pop("spaced_tokens") else " ",
        "header": [],
        "columns": {x: roles.index(x[0]) for x in ("word", "label", "id") if x[0] in roles},
        "width": len(roles),
    }


def _maxent(params: Params, state: State | None) -> None:
    if state is None or "format" in state[0]:
        return
    # "text" was the default, and not the user's word that a later file is in no other format.
    format = params.pop("file_format", "text")
    params["file_format"] = None if format == "text" else format
    state[0].update({"layout": None, "columns": [], "format": format} | state[0])
    state[0].update(algorithm=params["algorithm"], l2=params["l2"])


def _confidence(_: Params, state: State | None) -> None:
    """Keep an old confidence model's language models scoring as when it was fitted."""
    if state is not None:
        state[0]["models"] = {
            name: saved | {"params": {"as_is": True} | saved.get("params", {})}
            for name, saved in dict(state[0]["models"]).items()
        }


# For a kind of model: brings its arguments and its state, if it is fitted, up to date in place.
# A pickle has no version number, so each goes by what the state lacks.
_UPGRADES: dict[str, Callable[[Params, State | None], None]] = {
    "crf": _tagger,
    "memm": _tagger,
    "hmm": _tagger,
    "maxent": _maxent,
    "confidence": _confidence,
}


def upgraded(kind: str, params: Params, state: State | None) -> tuple[Params, State | None]:
    """A saved model's arguments and state, as this release would have saved them."""
    params, state = dict(params), state and (dict(state[0]), dict(state[1]))
    if kind in _UPGRADES:
        _UPGRADES[kind](params, state)
    return params, state


def upgraded_crfsuite_tagger(state: dict[str, Any]) -> dict[str, Any]:
    """A pickled `pycrfsuite.Tagger`'s attributes. 0.1.0 kept its whole model and sequence."""
    model, current = state.get("_model"), state.get("_current")
    if current is not None and not isinstance(current, dict):
        state = state | {"_current": vars(current.lattice)}
    return state | {"_model": getattr(model, "data", model)}


def upgraded_weights(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A rescorer's saved settings. A table's `Total` was once a column of its own."""
    weights = dict(settings["weights"])
    for name in [name for name in weights if name.lower() == "total" and "total" not in weights]:
        weights["total"] = weights.pop(name)
    # They were tuned before models read text in their own form and spelt unknown words.
    return {"strip_punctuation": None, "as_is": settings["models"], **settings, "weights": weights}


def upgraded_rescorer(state: dict[str, Any]) -> dict[str, Any]:
    """A pickled rescorer's attributes. Its models keep the scores that it was tuned on."""
    if "_hotwords" not in state and "weights_" in state:
        for model in (each for each in state["models"].values() if hasattr(each, "as_is")):
            model.as_is = True
    return {"beam": 17.0, "nbest": 100, "strip_punctuation": None, "_hotwords": None} | state


def upgraded_lattice(state: dict[str, Any]) -> dict[str, Any]:
    """A pickled lattice's attributes. It once had a list for each part of its links."""
    if "_held" in state:
        return state
    links = zip(*(state[name] for name in ("starts", "ends", "words", "scores")), strict=True)
    options = {name: state[name] for name in ("start", "end", "times")}
    make = pkgutil.resolve_name("trfkit.asr:Lattice")
    return make(state["utterance"], links, **options).__getstate__()


def _reopen_neural(name: str, bfloat16: bool) -> Any:
    return pkgutil.resolve_name("trfkit.asr:NeuralLanguageModel")(name, bfloat16=bfloat16)


# Pickles of 0.1.0 name classes by private modules. For each package, the modules whose names it
# now offers; those that still exist are found before this table is asked.
_OLD_MODULES = {
    "trfkit": (
        "_cluster _errors _progress _lm.cluster _lm.interpolated _lm.ngram _lm.ngram.model _lm.trf "
        "_lm.trf.model _maxent.model _metrics.evaluation _tagging.crf _tagging.decoding "
        "_tagging.files _tagging.hmm _tagging.inspection _tagging.lattice _tagging.memm"
    ),
    "trfkit.asr": (
        "_alternatives _confidence _confidence.build _confidence.lattice _confidence.model "
        "_confidence.quality _confidence.sausages _confidence.slf _confidence.words _error_rates "
        "_formats _formats.folders _formats.table _formats.timed _formats.transcripts _lists "
        "_neural _plots _rescorer _scorers"
    ),
    "trfkit.compat.pycrfsuite": "_dump _items _log _tagger _trainer",
    "trfkit.fields": "_chains _dbn _field _ising _network _rbm _tree_crf _treebank _trees",
}
# The names that no public package offers.
_MOVED_NAMES = {
    "trfkit.asr._formats.timed:TimedText": "trfkit.asr:Transcript",
    "trfkit.asr._neural:_reopen": "trfkit._migrations:_reopen_neural",
    "trfkit._tagging.lattice:Lattice": "trfkit._tagging.chain.trellis:Trellis",
    "trfkit._tagging.lattice:Posteriors": "trfkit._tagging.chain.trellis:Posteriors",
}


class OldModules:
    """An importer of last resort, which stands in for the modules of `_OLD_MODULES`."""

    _packages = {  # noqa: RUF012
        f"{package}.{module}": package
        for package, modules in _OLD_MODULES.items()
        for module in modules.split()
    }

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if name in self._packages else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        def find(name: str) -> Any:
            today = f"{self._packages[module.__name__]}:{name}"
            return pkgutil.resolve_name(_MOVED_NAMES.get(f"{module.__name__}:{name}", today))

        vars(module)["__getattr__"] = find


def serve_old_pickles() -> None:
    sys.meta_path.append(OldModules())


# The first release's TRF checkpoints do not say what a preset held, and name a run by its recipe of
# joint SA too: from zero, and after the local start.
_WORDS = "w[1:4] c[1:4] w[1]-[1]w[1] w[1]-[2]w[1]"
_CLASS_SKIPS = "c[1]-[1]c[1] c[1]-[2]c[1] c[2]-[1]c[1] c[1]-[1]c[2]"
_LONG_SKIPS = "w[1]-[3]w[1] w[1]-[4]w[1] c[1]-[3]c[1] c[1]-[4]c[1] w[1]-[5:8]w[1] c[1]-[5:8]c[1]"
_FIRST_PRESETS = {
    "default": f"{_WORDS} c[1:2]w[1]".split(),
    "large": [*f"{_WORDS} {_CLASS_SKIPS} c[1:2]w[1]".split(), "vectors rank=64 reach=16"],
    "paper": f"{_WORDS} w[2]-[1]w[1] w[1]-[1]w[2] {_CLASS_SKIPS} {_LONG_SKIPS} c[1:3]w[1]".split(),
}
_FIRST_RECIPE = {
    "iterations": (20_000, 400),
    "validations": (20, 4),
    "particles": (500, 4000),
    "moves": ((1, 1, 0, 0), (0.25, 0.1, 0, 1)),
    "gains": tuple(
        [dict(zip(("scale", "offset", "exponent", "switch"), gain, strict=True)) for gain in gains]
        for gains in (
            [(1, 3000, 0, 2000), (1, 0, 0.6, 2000)],
            [(1, 10_000, 0.0, float("inf")), (1, 500, 1, float("inf"))],
        )
    ),
    "scaled_gain": (True, False),
    "penalty": (4e-5, 0),
    "least_count": (0, 20),
    "least_rate": (0, 5e-4),
    "tolerance": (0.01, 0),
}


def trf_preset(parts: dict[str, Any], asked: str | None) -> dict[str, Any]:
    """From a TRF checkpoint's parts: its preset's name and lines, and the release that began it."""
    if "preset" not in parts:
        return {"name": asked, "lines": _FIRST_PRESETS.get(asked or ""), "release": 1}
    return {"release": 1 if parts["preset"].get("is_inherited") else 2} | parts["preset"]


def first_trf_settings(
    lines: object, is_local: bool, iterations: int | None, seeds: object, threads: int
) -> object:
    """The settings by which the first release knew a TRF's run."""
    recipe: dict[str, object] = {name: both[is_local] for name, both in _FIRST_RECIPE.items()}
    if iterations is not None:
        recipe["iterations"] = iterations
    return lines, recipe, seeds, min(max(4, threads), 100)


def trf_steps_done(history: list[dict[str, Any]], stage: str, steps: int) -> int:
    """How far a checkpoint is through its stage. Earlier releases saved later stages too."""
    if not history:
        return 0
    last = history[-1]["stage"].replace("local start", "reference model")
    return history[-1]["step"] if last == stage else steps


def trf_was_indexed(release: int, lines: tuple[str, ...], room: int) -> bool:
    """Whether an old run left memory for a sampler's index, with `room` for so many features."""
    kinds = {line.split()[0] for line in lines}
    is_regrown = kinds & {"repetition", "topic", "network", "function"}
    return release < 3 and not is_regrown and room < 20_000_000
