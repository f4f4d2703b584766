"""What a frozen Hugging Face network makes of each token, in its context."""

import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError
from trfkit._estimator import State
from trfkit._io.features import Rows
from trfkit._io.huggingface import open_network
from trfkit._tagging.features.source import FeatureSource
from trfkit._tagging.inputs.batch import TokenBatch

_LENGTH = 4.0  # Of a vector, which sets how lightly its weights are penalised.
_DEPTHS = 0.25, 0.75  # Lower layers know little context, and higher ones serve pretraining.
_WINDOW = 512  # Pieces. Attention costs their square, and entities need no more context.
_MARGIN = 0.125  # The share of a window, at each side, that is there only as context.
_PIECES = 1024  # At a time: enough for fast matrix products, and few enough for the cache.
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
        self._network: Transformer | None = None
        self._lock = threading.Lock()  # The network has threads of its own.

    @classmethod
    def open(cls, argument: Any) -> "Encoder":
        network = Transformer(network_name(argument))
        encoder = cls(network.name, network.layers, _probed(network), None)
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
            texts, offsets, *_ = batch.as_texts()
            vectors = self._opened().encode(texts, offsets.astype(np.int64), batch.starts)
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

    def _opened(self) -> "Transformer":
        if self._network is None:
            if not self._name.startswith("hf:") and not os.path.isdir(self._name):
                raise InputError(
                    f"the model's encoder was a folder called {self._name}; say where that is "
                    "with `encoder=`"
                )
            probe = _probed(network := Transformer(self._name, self._layers))
            limit = _PROBE_TOLERANCE * self._probe.std()
            if probe.shape != self._probe.shape or not (probe - self._probe).std() <= limit:
                raise InputError(
                    f"{self._name} is not the encoder that this model was trained with; name that "
                    "one with `encoder=`, or train again"
                )
            self._network = network
        return self._network


class _Window(NamedTuple):
    """The pieces from `first` up to `end`. Those in `kept` take their vectors from this window."""

    first: int
    end: int
    kept: slice


class Transformer:
    """A Hugging Face network. Only safetensors are opened, and its own code never runs."""

    def __init__(self, name: str, layers: range | None = None) -> None:
        self._tokenizer, network, pinned, missing = open_network(
            name.removeprefix("hf:"), "AutoModel"
        )
        if missing := [key for key in missing if "pooler" not in key]:
            raise InputError(f"{name} lacks weights such as {missing[0]}; give a whole encoder")
        if not self._tokenizer.is_fast or len(self._tokenizer) <= len(
            self._tokenizer.all_special_ids
        ):
            raise InputError(f"{name} has no tokeniser that gives offsets; add its tokenizer.json")
        self.name = f"hf:{pinned}" if pinned else name
        self._network = network.get_encoder() if network.config.is_encoder_decoder else network
        config = self._network.config
        first, last = (max(round(config.num_hidden_layers * x), 1) for x in _DEPTHS)
        self.layers = layers or range(first, last + 1)
        if self.layers[-1] > config.num_hidden_layers:
            raise InputError(f"{name} has too few layers for this model; give training's encoder")
        _drop_layers_after(self._network, self.layers[-1])

        marked = self._tokenizer("a", return_special_tokens_mask=True)
        own = np.flatnonzero(np.equal(marked["special_tokens_mask"], 0))
        ids = marked["input_ids"]
        self._before, self._after = ids[: own[0]], ids[own[-1] + 1 :]
        positions = getattr(config, "max_position_embeddings", None) or 0
        # RoBERTa's first two positions are not for use, which only its tokeniser's limit shows.
        limits = self._tokenizer.model_max_length, positions - 2, _WINDOW
        self._room = min(x for x in limits if x > 0) - len(self._before) - len(self._after)

    def encode(
        self, texts: Sequence[str], offsets: np.ndarray, starts: np.ndarray, *, exact: bool = False
    ) -> np.ndarray:
        """[tokens, width]. Text k has the tokens from `starts[k]`, at `offsets` in code points.

        Unless `exact`, matrix products are in bfloat16 where the processor has it.
        """
        pieces: list[int] = []
        windows: list[_Window] = []
        owned = np.zeros((len(offsets), 2), np.int64)  # Each token's first piece, and its end.
        for k in np.flatnonzero(np.diff(starts)).tolist():
            tokens = slice(starts[k], starts[k + 1])
            first, end = offsets[tokens.start, 0], offsets[tokens.stop - 1, 1]
            ids, places = self._pieces(texts[k][first:end])
            owned[tokens, 0] = np.searchsorted(places[:, 1], offsets[tokens, 0] - first, "right")
            owned[tokens, 1] = np.searchsorted(places[:, 0], offsets[tokens, 1] - first)
            owned[tokens] += len(pieces)
            windows += _windows(len(pieces), len(pieces) + len(ids), self._room)
            pieces += ids

        states = np.empty((len(pieces), self._network.config.hidden_size), np.float32)
        is_rounded = not exact and _has_bfloat16()
        for group in _groups(windows):
            rows = [[*self._before, *pieces[a:b], *self._after] for a, b, _ in group]
            for (first, _, kept), output in zip(group, self._run(rows, is_rounded), strict=True):
                shift = len(self._before) - first
                states[kept] = output[kept.start + shift : kept.stop + shift]
        # A token that the network's tokeniser drops, as it may a control character, gets zeros.
        vectors = np.zeros((len(offsets), states.shape[1]), np.float32)
        for vector, (first, end) in zip(vectors, owned.tolist(), strict=True):
            if first < end:
                vector[:] = states[first] if first + 1 == end else states[first:end].mean(0)
        return vectors

    def _pieces(self, text: str) -> tuple[list[int], np.ndarray]:
        """A text's pieces and offsets. A space goes first, so the first word is like others."""
        found = self._tokenizer(
            " " + text.encode(errors="replace").decode(),
            add_special_tokens=False,
            split_special_tokens=True,
            return_offsets_mapping=True,
            verbose=False,
        )
        return found["input_ids"], np.array(found["offset_mapping"], np.int64).reshape(-1, 2) - 1

    def _run(self, rows: list[list[int]], is_rounded: bool) -> np.ndarray:
        """The mean of the chosen layers' states, as [rows, the longest row, width]."""
        import torch

        ids = torch.full((len(rows), max(map(len, rows))), self._tokenizer.pad_token_id or 0)
        mask = torch.zeros_like(ids)
        for k, row in enumerate(rows):
            ids[k, : len(row)], mask[k, : len(row)] = torch.tensor(row), 1
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, is_rounded):
            output = self._network(input_ids=ids, attention_mask=mask, output_hidden_states=True)
        return torch.stack([output.hidden_states[k].float() for k in self.layers]).mean(0).numpy()


def _has_bfloat16() -> bool:
    """Whether the processor has bfloat16, which is fast in hardware and slow if emulated."""
    import torch

    is_uncapped = os.environ.get("TRFKIT_SIMD", "avx512") == "avx512"
    return is_uncapped and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _windows(first: int, end: int, room: int) -> Iterator[_Window]:
    """Cut pieces into windows that overlap, so that each has context on both sides."""
    margin, done = int(room * _MARGIN), first
    while done < end:
        start = max(min(done - margin, end - room), first)
        stop = min(start + room, end)
        yield _Window(start, stop, slice(done, done := stop if stop == end else stop - margin))


def _groups(windows: list[_Window]) -> Iterator[list[_Window]]:
    """Windows of like lengths, to be run together with little padding."""
    group: list[_Window] = []
    for window in sorted(windows, key=lambda window: window.end - window.first):
        if group and (len(group) + 1) * (window.end - window.first) > _PIECES:
            yield group
            group = []
        group.append(window)
    if group:
        yield group


def _drop_layers_after(network: Any, count: int) -> None:
    import torch

    for module in network.modules():
        if (
            isinstance(module, torch.nn.ModuleList)
            and len(module) == network.config.num_hidden_layers
        ):
            del module[count:]
            return


def network_name(argument: Any) -> str:
    """hf:NAME, hf:NAME@REVISION, or a folder's whole path."""
    name = os.fspath(argument) if isinstance(argument, str | os.PathLike) else ""
    if os.path.isdir(folder := name.removeprefix("hf:")):
        return os.path.abspath(folder)
    if name.startswith("hf:") and folder:
        return name
    raise ParameterError(f"encoder must be hf:NAME or a model's folder, not {argument!r:.80}")


def _probed(network: Transformer) -> np.ndarray:
    return network.encode([_PROBE], np.array([[0, len(_PROBE)]]), np.arange(2), exact=True)[0]


def _moments(vectors: np.ndarray) -> np.ndarray:
    variances = vectors.var(0, np.float64)
    # A few tokens say little about each dimension's spread, so the usual one counts as ten more.
    variances += (np.median(variances) or 1) * 10 / len(vectors)
    scales = _LENGTH / np.sqrt(variances * len(variances))
    return np.stack([vectors.mean(0, np.float64), scales]).astype(np.float32)
