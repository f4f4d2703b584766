"""The size that a user asks of a saved model."""

import json

from trfkit._core import checks
from trfkit._estimator import State
from trfkit._io import store

_BYTES_PER_ARRAY, _OTHER_BYTES = 256, 1024  # Its two lines in the header, and its padding.


def saved_bytes(state: State) -> int:
    """A close bound on the size of the file that holds this."""
    meta, arrays = state
    header = len(json.dumps(json.dumps(meta, default=store.plain))) + _OTHER_BYTES
    return header + sum(array.nbytes + _BYTES_PER_ARRAY for array in arrays.values())


def wanted_bytes(size: float, state: State) -> float:
    """`size` is a number of bytes, or up to 1 a fraction of the model that has this state."""
    size = checks.number("size", size)
    if size >= 1:
        return size if size > 1 else saved_bytes(state)
    return size * sum(array.nbytes for array in state[1].values())
