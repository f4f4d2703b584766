"""The order of work in fitting a CRF or an MEMM: read, lay out, tune, train and calibrate."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from trfkit._core.errors import InputError, ParameterError
from trfkit._core.progress import Callback
from trfkit._data.cluster import one_machine
from trfkit._data.shards import label_arrays, row_arrays
from trfkit._io import store
from trfkit._io.checkpoint import Checkpoint
from trfkit._io.text import Source
from trfkit._metrics.evaluation import Calibration
from trfkit._metrics.plausibility import LabelsRead
from trfkit._optim import batch
from trfkit._tagging.chain.model import Chain
from trfkit._tagging.features.combined import KINDS, FeatureSet
from trfkit._tagging.inputs.batch import Input
from trfkit._tagging.inputs.documents import DocumentInput
from trfkit._tagging.inputs.labels import LabelCoder
from trfkit._tagging.inputs.tagged_file import TaggedFile
from trfkit._tagging.training import experts
from trfkit._tagging.training.dataset import Dataset, DatasetReader
from trfkit._tagging.training.layout import Move, lay_out, without_zeros
from trfkit._tagging.training.recipe import BY_MARGIN, PairChoice, Recipe, label_margins
from trfkit._tagging.training.trainers import Observer, OnlineState, Watcher, train
from trfkit._tagging.training.tuning import Tuned, Tuner, calibration, with_bias

_PICKED = "picked preset"  # The mark of a checkpoint whose run chose its preset by the labels.

_log = logging.getLogger("trfkit")


def fit(
    model: Any,
    source: Input,
    sample_weight: Any,
    dev_source: Input | None,
    callback: Callback | None,
    *,
    files: Sequence[TaggedFile] = (),
    is_partial: bool = False,
    survey: bool = False,
    is_signed: bool = False,
    checkpoint: Source | None = None,
    on_layout: Callable[[int], None] | None = None,
    observer: Observer | None = None,
) -> None:
    """Read, lay out, tune and train. An error or Ctrl-C leaves an earlier fit whole.

    `survey` checks the data; a small part of a stream may rightly look odd. `on_layout` is told
    the number of weights before they are trained. `files` are the source's, if it has several.
    `is_signed` is for `PairChoice`.
    """
    earlier = model._chain if model._is_fitted() and (is_partial or model.warm_start) else None
    is_online = model.algorithm not in batch.ALGORITHMS
    with one_machine() if is_online else nullcontext():
        reader = _reader(model, source, earlier, files, sample_weight, callback)
        reader.picks_preset &= not _has_fixed_preset(checkpoint)
        data = reader.dataset(whole=model.algorithm == "iis")  # Its terms are of all the data.
        if survey:
            data.survey(source, reader.features)

        recipe = Recipe.of(vars(model), reader.features.templates, model._local)
        choice = PairChoice.of(vars(model), reader.features.templates)
        is_default = reader.picks_preset and not (is_partial or model._local)
        choice = choice._replace(may_split=is_default and reader.has_phrases, is_signed=is_signed)
        chain, data, move = lay_out(
            reader.features, data, model.allowed_transitions, choice, earlier, local=model._local
        )
        picks_preset = reader.picks_preset
        del reader  # The chain has its own features, and training needs the room.
        if on_layout is not None:
            on_layout(len(chain.weights.values))
        dev = None if dev_source is None else _read_dev(dev_source, chain, survey)

        margins = label_margins(
            model.class_weight, chain.labels, data.census.labels, recipe.algorithm
        )
        tuned, line = _tuning(
            model,
            Tuner(chain, data, dev, margins, recipe, choice, callback),
            source,
            earlier,
            is_partial,
            is_default,
        )
        if tuned is not None:
            margins = margins + tuned.margin * _may_add_margin(model)
            recipe = replace(recipe, l2=tuned.l2) if model.l2 is None and recipe.l2 else recipe

        run = vars(recipe) | {"threads": None, "kind": model._kind}
        progress = Checkpoint(checkpoint, run, _arrays(chain, margins, data, dev))
        if picks_preset:
            progress.join(_PICKED, dict)
        patience = None if tuned else model.patience  # Stopping early would be a second penalty.
        watcher = Watcher(chain, dev, patience, model.algorithm, callback, progress, observer)
        resumed = move if is_partial and earlier else None
        state = _online_state(model, chain, recipe, resumed) if is_online else None
        plain = experts.without_context(chain, data)
        chain, outcome = train(chain, plain, margins, recipe, watcher, state, is_partial=is_partial)
        del plain
        if not is_partial:
            chain = experts.with_context(chain, data, margins, recipe)
        if is_default:
            chain = experts.with_first_parts(chain, data, recipe)

    if tuned is not None:
        chain = with_bias(chain, tuned.bias)
        outcome = replace(outcome, tuned=tuned._replace(l2=recipe.l2)._asdict())
    chain = replace(chain, calibration=calibration([(chain, dev)]) if dev else line)
    chain = chain if is_partial else without_zeros(chain)  # This renumbers the attributes.
    model._chain, model._online, model._outcome = chain, state if is_partial else None, outcome


def _reader(model: Any, source: Input, earlier: Chain | None, *how: Any) -> DatasetReader:
    """The source as a new model reads it, or as an earlier one does that trains on."""
    if earlier is None:
        features = FeatureSet.new(source, vars(model), "default")
    else:
        features = earlier.features.select()
        for kind in KINDS.keys() - features.others.keys():
            if getattr(model, kind) is not None:
                problem = "a model that trains on keeps its features"
                raise ParameterError(f"{problem}; leave out `{kind}=`")
    Recipe.of(vars(model), features.templates, model._local)  # Refuses bad arguments at once.
    is_default = features.templates is not None and model.template is None
    reader = DatasetReader(source, features, LabelCoder(earlier.labels if earlier else ()), *how)
    reader.picks_preset = is_default and not earlier and not features.others
    return reader


def _tuning(
    model: Any,
    tuner: Tuner,
    source: Input,
    earlier: Chain | None,
    is_partial: bool,
    is_default: bool,
) -> tuple[Tuned | None, Calibration | None]:
    """The settings and the calibration that held-out data gives, or gave an earlier model."""
    if model.tune not in (None, False, True):
        raise ParameterError(f"tune must be True, False or None, not {model.tune!r:.40}")
    has_l2 = bool(tuner.recipe.l2)
    if earlier is not None:  # Its tuning holds if its trainer is of the same sort.
        tuned = model._outcome.tuned
        if tuned and bool(tuned["l2"]) == has_l2 and model.tune is not False:
            return Tuned(**tuned), earlier.calibration
        if model.tune and not is_partial:
            raise ParameterError("tune needs a new model: this may have seen what is held out")
    if earlier is not None or is_partial:
        return None, None
    is_usual = isinstance(source, DocumentInput) or bool(tuner.chain.features.others)
    if not (is_usual if model.tune is None else model.tune):
        return None, tuner.pilot_calibration() if is_default else None
    if tuner.has_evidence():
        may_change_l2 = model.l2 is None and has_l2
        return tuner.choose(may_change_l2=may_change_l2, may_add_margin=_may_add_margin(model))
    name, level = (tuner.dev or tuner.data).name, logging.WARNING if model.tune else logging.INFO
    _log.log(level, f"{name} is too small to tune on, so the usual settings stay")
    return None, None


def _may_add_margin(model: Any) -> bool:
    """Whether tuning may try a margin: not beside class weights or a trainer's own."""
    return model.class_weight is None and model.algorithm not in BY_MARGIN


def _online_state(model: Any, chain: Chain, recipe: Recipe, move: Move | None) -> OnlineState:
    """An online trainer's state: a new one, or with `move` that of the earlier call."""
    if move and model._online and model._online.algorithm == recipe.algorithm:
        return model._online.moved(move, recipe.options.get("variance", 1.0))
    return OnlineState.start(chain.weights.values, recipe, model._outcome.steps if move else 0)


def _has_fixed_preset(checkpoint: Source | None) -> bool:
    """Whether a run is to be resumed that began with the default preset, whatever its labels."""
    if checkpoint is None or not os.path.exists(checkpoint):
        return False
    return _PICKED not in store.read(checkpoint).meta.get("parts", ())


def _read_dev(source: Input, chain: Chain, survey: bool) -> Dataset:
    dev = DatasetReader(
        source, chain.features, coder := LabelCoder(chain.labels), grow=False
    ).dataset()
    if not dev.census.labels.any():
        raise InputError(f"{dev.name} has no labelled token; give the dev data's labels")
    if survey:
        found = LabelsRead(dev.name, coder.labels, dev.census.labels, coder.places)
        found.check_known(len(chain.labels), is_named=False)
        if len(coder.labels) > len(chain.labels):
            coder.name_strays(chain.span_scheme())
    return dev


def _arrays(chain: Chain, margins: np.ndarray, *data: Dataset | None) -> Iterator[np.ndarray]:
    """The arrays that decide what training finds, by which a checkpoint knows its run."""
    weights = chain.weights
    yield from (weights.offsets, weights.targets, weights.values, weights.graph, margins)
    for part in filter(None, data):
        yield from row_arrays(part.shards)
        yield from label_arrays(part.shards)
        yield part.coder.candidates()
