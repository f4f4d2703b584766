"""Potentials beside the sparse features. A kind is a module here, and its entry in `KINDS`."""

from collections.abc import Iterator, Mapping

import numpy as np

from trfkit._core.errors import at_line
from trfkit._trf.features.layout import Layout
from trfkit._trf.features.templates import Declaration, Templates
from trfkit._trf.potentials.base import Potential
from trfkit._trf.potentials.function import Function
from trfkit._trf.potentials.low_rank import LowRank
from trfkit._trf.potentials.network import Network
from trfkit._trf.potentials.repetition import Repetition
from trfkit._trf.potentials.topic import Topic
from trfkit._trf.seeds import Seeds

# By the keyword that asks for one in a feature file.
KINDS: dict[str, type[Potential]] = {
    "vectors": LowRank,
    "repetition": Repetition,
    "topic": Topic,
    "network": Network,
    "function": Function,
}


def declared(templates: Templates) -> Iterator[tuple[type[Potential], Declaration]]:
    """The kinds that a feature file asks for. A bad line is named."""
    for line in templates.declarations:
        try:
            if line.keyword not in KINDS:
                raise ValueError(
                    f"cannot read {line.keyword[:60]!r}; expected a pattern such as w[1:3], "
                    f"or one of {', '.join(word for word in KINDS if word != 'function')}"
                )
            KINDS[line.keyword].check(line.options)
        except ValueError as error:
            raise at_line(*line.place, str(error)) from None
        yield KINDS[line.keyword], line


def start(layout: Layout, seeds: Seeds) -> tuple[Potential, ...]:
    """Those that the layout's templates ask for, adding nothing yet."""
    return tuple(
        kind.start(layout, line.options, seeds.child(line.keyword).generator())
        for kind, line in declared(layout.templates)
    )


def restore(layout: Layout, arrays: Mapping[str, np.ndarray]) -> tuple[Potential, ...]:
    """From a saved model. A ValueError says that the kernels could not trust it."""
    return tuple(
        kind.restore(layout, line.options, arrays) for kind, line in declared(layout.templates)
    )
