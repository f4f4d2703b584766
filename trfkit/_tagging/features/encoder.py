"""What a frozen Hugging Face network makes of each token, in its context."""

import itertools
import os
import threading
from typing import Any

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError
from trfkit._estimator import State
from trfkit._io.features import Rows
from trfkit._tagging import settings
from trfkit._tagging.features.network import Network
from trfkit._tagging.features.source import FeatureSource
from trfkit._tagging.inputs.batch import TokenBatch

_PROBE = "Ada Lovelace wrote 26 notes in 1843."
_PROBE_TOLERANCE = 0.02  # Far above rounding, and far below what any further training changes.


class Encoder(FeatureSource):
    """A token's vector is the mean over its pieces and over the network's middle layers.

    Each dimension is standardised as on the first training tokens, for a few are far larger than
    the rest. The model keeps the network's name, and its output for a fixed sentence, by which
    another network under that name is noticed.
    """

    def __init__(
        self, name: str, layers: range, probe: np.ndarray, moments: np.ndarray | None
    ) -> None:
        self._name, self._layers, self._probe = name, layers, probe
        self._moments = moments  # [2, width]: what to subtract, and then to multiply by
        self._network: Network | None = None
        self._lock = threading.Lock()  # The network has threads of its own.

    @classmethod
    def open(cls, argument: Any) -> "Encoder":
        network = Network(name := network_name(argument))
        encoder = cls(name, network.layers, _probed(network), None)
        encoder._network = network
        return encoder

    def move(self, argument: Any) -> None:
        """Look for the same network somewhere else."""
        with self._lock:
            if (name := network_name(argument)) != self._name:
                self._name, self._network = name, None

    def __len__(self) -> int:
        return len(self._probe)

    def rows(self, batch: TokenBatch, *, grow: bool) -> Rows:
        with self._lock:
            vectors = self._opened().encode(*_texts(batch), batch.starts)
            if self._moments is None and len(vectors):
                self._moments = _moments(vectors)
        if self._moments is not None:
            vectors -= self._moments[0]
            vectors *= self._moments[1]
        return Rows.of_dense(vectors)

    def name(self, attribute: int) -> str:
        return f"encoder:{attribute}"

    def state(self) -> State:
        assert self._moments is not None
        meta = {"name": self._name, "layers": [self._layers[0], self._layers[-1]]}
        return meta, {"probe": self._probe, "moments": self._moments}

    @classmethod
    def restore(cls, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> "Encoder":
        name, probe, moments = meta["name"], arrays["probe"], arrays["moments"]
        first, last = (checks.integer("a layer", layer) for layer in meta["layers"])
        if (
            not isinstance(name, str)
            or first > last
            or (probe.ndim, moments.shape) != (1, (2, probe.size))
        ):
            raise ValueError("the encoder's arrays do not fit together")
        return cls(name, range(first, last + 1), probe, moments)

    def _opened(self) -> Network:
        if self._network is None:
            if not self._name.startswith("hf:") and not os.path.isdir(self._name):
                raise InputError(
                    f"the model's encoder was in {self._name}; name its folder with --encoder "
                    "(set_params(encoder=) in Python)"
                )
            probe = _probed(network := Network(self._name, self._layers))
            limit = _PROBE_TOLERANCE * self._probe.std()
            if probe.shape != self._probe.shape or not (probe - self._probe).std() <= limit:
                raise InputError(
                    f"{self._name} is not the encoder that this model was trained with; name that "
                    "one with --encoder (set_params(encoder=) in Python), or train again"
                )
            self._network = network
        return self._network


def network_name(argument: Any) -> str:
    """hf:NAME, or a folder's whole path."""
    name = os.fspath(argument) if isinstance(argument, str | os.PathLike) else ""
    if os.path.isdir(folder := name.removeprefix("hf:")):
        return os.path.abspath(folder)
    if name.startswith("hf:") and folder:
        return name
    raise ParameterError(f"encoder must be hf:NAME or a model's folder, not {argument!r:.80}")


def _probed(network: Network) -> np.ndarray:
    return network.encode([_PROBE], np.array([[0, len(_PROBE)]]), np.arange(2), exact=True)[0]


def _moments(vectors: np.ndarray) -> np.ndarray:
    variances = vectors.var(0, np.float64)
    # A few tokens say little about each dimension's spread, so the usual one counts as ten more.
    variances += (np.median(variances) or 1) * 10 / len(vectors)
    scales = settings.ENCODER_LENGTH / np.sqrt(variances * len(variances))
    return np.stack([vectors.mean(0, np.float64), scales]).astype(np.float32)


def _texts(batch: TokenBatch) -> tuple[list[str], np.ndarray]:
    """Each sequence as text, and its tokens' places there. Raw text keeps its own spacing."""
    if batch.documents is not None:
        return list(batch.documents.texts), batch.documents.offsets.astype(np.int64)
    words = batch.tokens.column(0)
    lengths = np.fromiter(map(len, words), np.int64, len(words))
    firsts = np.append(0, (lengths + 1).cumsum())
    firsts = firsts[:-1] - np.repeat(firsts[batch.starts[:-1]], np.diff(batch.starts))
    texts = [" ".join(words[a:b]) for a, b in itertools.pairwise(batch.starts.tolist())]
    return texts, np.stack([firsts, firsts + lengths], 1)
