"""Evidence that is trained apart, and then added to a chain's weights.

Weights that train together lean on each other, and each learns only what the rest leave unexplained
(Sutton, Sindelar and McCallum, 2006). A sum of scores is a product of experts, and still one CRF.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from trfkit._data.shards import Shard
from trfkit._metrics.spans import parts_of
from trfkit._tagging.chain.model import Chain
from trfkit._tagging.inputs.labels import MISSING, LabelCoder
from trfkit._tagging.training.dataset import Dataset
from trfkit._tagging.training.recipe import Recipe
from trfkit._tagging.training.trainers import Watcher, train

CONTEXT_SHARE = 0.5  # The other weights never made room for these, which in full would overshoot.
FIRST_PART_SHARE = 2  # Against the chain's label, parts and transitions, 1 counts too little.
ROUGH = {"sgd_passes": 10, "period": 2}  # At most.


def without_context(chain: Chain, data: Dataset) -> Dataset:
    """The data as if it marked no documents. What is trained on this needs no marks."""
    is_context = chain.features.is_context()
    return data.viewed(partial(_without, is_context)) if is_context.any() else data


def with_context(chain: Chain, data: Dataset, margins: np.ndarray, recipe: Recipe) -> Chain:
    """The chain, with the weights of documents' context from a second model that sees it all."""
    is_context, weights = chain.features.is_context(), chain.weights
    if not is_context.any():
        return chain
    if "sgd_passes" in recipe.options:  # Little of this model is kept, so a rough one will do.
        rough = {name: min(most, recipe.options[name]) for name, most in ROUGH.items()}
        recipe = replace(recipe, options={**recipe.options, **rough}, template_plateau=0.5)
    blank = replace(chain, weights=weights.with_values(np.zeros(len(weights.values))))
    learnt = train(blank, data, margins, recipe, Watcher(blank))[0].weights.values
    is_taken = np.append(is_context, False)[weights.owners()]
    values = np.where(is_taken, CONTEXT_SHARE * learnt, weights.values)
    return replace(chain, weights=weights.with_values(values))


def with_first_parts(chain: Chain, data: Dataset, recipe: Recipe) -> Chain:
    """The chain plus a classifier of each label's first part, such as its word class.

    Whole labels are told apart by their endings so well that the class itself is undertrained.
    """
    if not chain.parts:
        return chain
    weights, firsts = chain.weights, ["".join(parts_of(label)[:1]) for label in chain.labels]
    # A first part is scored in its own column, or if only one label has it, in that label's.
    shared = {part: weights.labels + k for k, part in enumerate(chain.parts)}
    own = [shared.get(part, label) for label, part in enumerate(firsts)]
    columns, classes = np.unique(own, return_inverse=True)
    if weights.members[:, columns[columns >= weights.labels] - weights.labels].sum(1).max() > 1:
        return chain  # Some also come later in a label, so they are no classes.

    places = np.flatnonzero(
        np.isin(weights.targets[: weights.offsets[weights.first_edge]], columns)
    )
    count = len(columns)
    small = replace(
        weights,
        offsets=np.searchsorted(places, weights.offsets).astype(np.int32),
        targets=np.searchsorted(columns, weights.targets[places]).astype(np.int32),
        values=np.zeros(len(places), np.float32),
        bias=np.zeros(count, np.float32),
        graph=np.zeros((count + 2, count), np.float32),
        members=np.zeros((count, 0), bool),
    )
    coder = LabelCoder(range(count))
    data = Dataset(data.shards.viewed(partial(_in_classes, classes)), coder, data.name)
    expert, values = Chain(chain.features, small, coder.labels), weights.values.copy()
    expert = train(expert, data, np.zeros(count), recipe, Watcher(expert))[0]
    values[places] += FIRST_PART_SHARE * expert.weights.values
    return replace(chain, weights=weights.with_values(values))


def _without(is_dropped: np.ndarray, shard: Shard) -> Shard:
    return shard._replace(**shard.rows.kept(~is_dropped[shard.attributes])._asdict())


def _in_classes(classes: np.ndarray, shard: Shard) -> Shard:
    gold = np.where(shard.gold < 0, MISSING, classes[np.maximum(shard.gold, 0)])
    return shard._replace(gold=gold.astype(np.int32))
