"""Running a Hugging Face encoder over texts of any length. It needs the `neural` extra."""

import contextlib
import importlib.util
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trfkit._core.errors import InputError, TrfkitError
from trfkit._tagging import settings


class Window(NamedTuple):
    """The pieces from `first` up to `end`. Those in `kept` take their vectors from this window."""

    first: int
    end: int
    kept: slice


class Network:
    """Only safetensors weights are opened, and a repository's own code never runs."""

    def __init__(self, name: str, layers: range | None = None) -> None:
        if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
            raise TrfkitError(f"{name} needs torch and transformers; install trfkit[neural]")
        self._tokenizer, self._network = _load(name)
        config = self._network.config
        first, last = (max(round(config.num_hidden_layers * x), 1) for x in settings.ENCODER_DEPTHS)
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
        limits = self._tokenizer.model_max_length, positions - 2, settings.ENCODER_WINDOW
        self._room = min(x for x in limits if x > 0) - len(self._before) - len(self._after)

    def encode(
        self, texts: Sequence[str], offsets: np.ndarray, starts: np.ndarray, *, exact: bool = False
    ) -> np.ndarray:
        """[tokens, width]. Text k has the tokens from `starts[k]`, at `offsets` in code points.

        Unless `exact`, matrix products are in bfloat16 where the processor has it.
        """
        pieces: list[int] = []
        windows: list[Window] = []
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
        """With a space in front, the first word gets the pieces that it would have later on."""
        found = self._tokenizer(
            " " + text.encode(errors="replace").decode(),
            add_special_tokens=False,
            split_special_tokens=True,
            return_offsets_mapping=True,
            verbose=False,
        )
        return found["input_ids"], np.array(found["offset_mapping"], np.int64).reshape(-1, 2) - 1

    def _run(self, rows: list[list[int]], is_rounded: bool) -> np.ndarray:
        """[rows, the longest, width]"""
        import torch

        ids = torch.full((len(rows), max(map(len, rows))), self._tokenizer.pad_token_id or 0)
        mask = torch.zeros_like(ids)
        for k, row in enumerate(rows):
            ids[k, : len(row)], mask[k, : len(row)] = torch.tensor(row), 1
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, is_rounded):
            output = self._network(input_ids=ids, attention_mask=mask, output_hidden_states=True)
        return torch.stack([output.hidden_states[k].float() for k in self.layers]).mean(0).numpy()


def _has_bfloat16() -> bool:
    """Its products are three times as fast in hardware, and far slower when emulated."""
    info = Path("/proc/cpuinfo")
    is_uncapped = os.environ.get("TRFKIT_SIMD", "avx512") == "avx512"
    return is_uncapped and info.exists() and "avx512_bf16" in info.read_text()


def _windows(first: int, end: int, room: int) -> Iterator[Window]:
    """They overlap, so that every piece has context on both sides."""
    margin, done = int(room * settings.ENCODER_MARGIN), first
    while done < end:
        start = max(min(done - margin, end - room), first)
        stop = min(start + room, end)
        yield Window(start, stop, slice(done, done := stop if stop == end else stop - margin))


def _groups(windows: list[Window]) -> Iterator[list[Window]]:
    """Windows of like lengths, to be run together with little padding."""
    group: list[Window] = []
    for window in sorted(windows, key=lambda window: window.end - window.first):
        if group and (len(group) + 1) * (window.end - window.first) > settings.ENCODER_PIECES:
            yield group
            group = []
        group.append(window)
    if group:
        yield group


def _load(name: str) -> tuple[Any, Any]:
    import torch
    import transformers

    path = name.removeprefix("hf:")
    try:
        with _silenced(transformers.utils.logging):
            tokenizer = transformers.AutoTokenizer.from_pretrained(path, trust_remote_code=False)
            network, loading = transformers.AutoModel.from_pretrained(
                path, trust_remote_code=False, use_safetensors=True, output_loading_info=True
            )
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"cannot open {name} as an encoder ({cause}); give hf: and its name on the Hugging "
            "Face hub, or its folder"
        ) from None
    if missing := sorted(key for key in loading["missing_keys"] if "pooler" not in key):
        raise InputError(f"{name} lacks weights such as {missing[0]}; give a whole encoder")
    if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(
            f"{name} has no tokeniser that gives offsets; save a tokenizer.json with it"
        )
    if network.config.is_encoder_decoder:
        network = network.get_encoder()
    return tokenizer, network.to(torch.float32).eval()


@contextlib.contextmanager
def _silenced(log: Any) -> Iterator[None]:
    """Loading would list the unused head of every pretrained network as a fault."""
    level, had_bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield
    finally:
        log.set_verbosity(level)
        if had_bars:
            log.enable_progress_bar()


def _drop_layers_after(network: Any, count: int) -> None:
    import torch

    for module in network.modules():
        if (
            isinstance(module, torch.nn.ModuleList)
            and len(module) == network.config.num_hidden_layers
        ):
            del module[count:]
            return
