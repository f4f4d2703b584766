"""The tokenisers that a language model may keep. Their makers' libraries load only when needed.

Each cuts every word between white space on its own. So a decoder may ask for a word at a time,
and a word that was cut before is only looked up.
"""

import importlib
import io
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError
from trfkit._data.cluster import Portable
from trfkit._io.text import ASCII_SPACE, Source
from trfkit._words import Tokenizer

Arrays = Mapping[str, np.ndarray]
# Given a text's distinct words and their counts.
Learner = Callable[[Iterable[str], np.ndarray], "Segmenter"]

_WORD_START = "▁"  # SentencePiece's mark.
_TO_SPACES = bytes.maketrans(b"\t\v\f\r", b"    ")
_UNCUT = {word: word for word in (b"", b"\n", b"<s>", b"</s>", b"<unk>")}
_FIELD_START = re.compile(rb"([\x0a\x12])([\x80-\xff]{0,4}[\0-\x7f])")  # A tag, and a length.
_DEFAULT_PIECES = 4000  # Besides the characters.
_MAX_REMEMBERED = 200_000
_MAX_LEARNT_LENGTH = 1000  # Of a word, in characters. SentencePiece cannot learn from long ones.


class Segmenter(Portable):
    """Cuts words into tokens. `arrays` are all that a model's file needs to hold of it."""

    kind: ClassVar[str]
    is_subword: ClassVar[bool] = True

    def __init__(self, arrays: Arrays) -> None:
        if self.is_subword and "data" not in arrays:
            raise ValueError("the tokeniser's own file is missing")
        self.arrays = arrays

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, type(self))
            and self.arrays.keys() == other.arrays.keys()
            and all(np.array_equal(self.arrays[key], other.arrays[key]) for key in self.arrays)
        )

    def cut_lines(self, lines: bytes) -> bytes:
        """The same lines, with spaces between their tokens."""
        words = lines.translate(_TO_SPACES).replace(b"\n", b" \n ").split(b" ")
        known = self._remembered
        if len(known) > _MAX_REMEMBERED:  # Another thread may still be using the old ones.
            known = self._remembered = dict(_UNCUT)
        if new := list(set(words).difference(known)):
            cut = self.cut([word.decode(errors="replace") for word in new])
            known.update(zip(new, [" ".join(tokens).encode() for tokens in cut], strict=True))
        return b" ".join(map(known.__getitem__, words))[:-1]

    def cut(self, words: list[str]) -> Iterable[Sequence[str]]:
        """Each word's tokens."""
        raise NotImplementedError

    def join(self, tokens: Sequence[str]) -> str:
        """The text that these tokens stand for."""
        raise NotImplementedError

    @cached_property
    def _remembered(self) -> dict[bytes, bytes]:
        return dict(_UNCUT)


class UnicodeWords(Segmenter):
    """The tagger's tokens, at Unicode's word boundaries."""

    kind, is_subword = "words", False

    def __init__(self, arrays: Arrays) -> None:
        super().__init__(arrays)
        if self._tokenizer is None:
            raise ValueError("the tokeniser's word boundaries are missing")

    def cut(self, words: list[str]) -> Iterable[Sequence[str]]:
        table = self._tokenizer.cut(words).table
        tokens = table.column(0)
        return (tokens[start:end] for start, end in pairwise(table.starts.tolist()))

    def join(self, tokens: Sequence[str]) -> str:
        return " ".join(tokens)

    @cached_property
    def _tokenizer(self) -> Any:
        return Tokenizer.restore(dict(self.arrays))


class SentencePieces(Segmenter):
    kind = "sentencepiece"

    def cut(self, words: list[str]) -> Iterable[Sequence[str]]:
        # Given a list, SentencePiece would start a thread, which costs more than a sentence does.
        return [self._processor.encode(word, out_type=str) for word in words]

    def join(self, tokens: Sequence[str]) -> str:
        return "".join(tokens).replace(_WORD_START, " ").strip(" ")

    @cached_property
    def _processor(self) -> Any:
        processor = _library("sentencepiece").SentencePieceProcessor()
        try:
            processor.LoadFromSerializedProto(self.arrays["data"].tobytes())
        except RuntimeError:
            raise InputError(
                "the tokeniser is not a SentencePiece model; give its .model"
            ) from None
        return processor


class LearntPieces(SentencePieces):
    """Pieces that are learnt from the training text, and kept only in the model."""

    kind = "pieces"

    @classmethod
    def learn(cls, size: int | None, words: Iterable[str], counts: np.ndarray) -> "LearntPieces":
        """Up to `size` pieces, by byte-pair encoding. A rare character is a piece besides those."""
        if not (cropped := [word[:_MAX_LEARNT_LENGTH] for word in words]):
            raise InputError("the text has no word but <unk> to learn pieces from")
        size = size or _DEFAULT_PIECES + len(set("".join(cropped)))
        try:
            _library("sentencepiece").SentencePieceTrainer.train(
                sentence_iterator=map("{}\t{}".format, cropped, counts.tolist()),
                input_format="tsv",
                model_writer=(model := io.BytesIO()),
                model_type="bpe",
                vocab_size=size + 1,  # With <unk>.
                hard_vocab_limit=False,
                normalization_rule_name="identity",
                bos_id=-1,
                eos_id=-1,
                num_threads=1,
                minloglevel=2,
            )
        except RuntimeError as error:
            needed = re.search(r"required_chars\. \d+ vs (\d+)", str(error))
            cause = f"its characters need `tokenizer='pieces:{needed[1]}'`" if needed else error
            raise InputError(f"cannot learn {size:,} pieces from this text: {cause}") from None
        return cls(_as_arrays(model.getvalue()))


class HuggingFacePieces(Segmenter):
    kind = "hugging-face"

    def cut(self, words: list[str]) -> Iterable[Sequence[str]]:
        """Each word's tokens. A word with an unknown one stays whole, to pay for its spelling."""
        for word in words:
            tokens = list(map(self._tokenizer.id_to_token, self._ids(self._space + word)))
            yield [word] if self._unknown in tokens else [t for t in tokens if t.strip(ASCII_SPACE)]

    def join(self, tokens: Sequence[str]) -> str:
        id_of, decode = self._tokenizer.token_to_id, self._tokenizer.decode
        texts = (
            " ".join(run) if are_whole else decode(list(map(id_of, run)), skip_special_tokens=False)
            for are_whole, run in groupby(tokens, lambda token: id_of(token) is None)
        )
        return " ".join(text.strip(" ") for text in texts)

    def _ids(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    @cached_property
    def _tokenizer(self) -> Any:
        library = _library("tokenizers")
        try:
            settings = self._settings() | {"truncation": None, "padding": None}
            tokenizer = library.Tokenizer.from_str(json.dumps(settings))
            # From version 1 it must be compiled, but transformers still installs version 0.
            return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        except Exception as error:  # Version 0 raises no narrower class.
            raise InputError(
                f"the tokeniser is not Hugging Face's, or needs a later `tokenizers` than "
                f"{library.__version__} ({error!s:.80}); give its .json"
            ) from None

    def _settings(self) -> dict[str, Any]:
        return json.loads(self.arrays["data"].tobytes())

    @cached_property
    def _unknown(self) -> str | None:
        model = self._settings()["model"]
        number = model.get("unk_id")  # As a unigram model gives it.
        return model.get("unk_token") if number is None else self._tokenizer.id_to_token(number)

    @cached_property
    def _space(self) -> str:
        """What to put before a word. Some tokenisers, as GPT-2's, keep the space in its token."""
        return "" if self._ids("a a") == 2 * self._ids("a") else " "


SEGMENTERS = {
    each.kind: each for each in (UnicodeWords, SentencePieces, LearntPieces, HuggingFacePieces)
}


def learner_for(tokenizer: Source | Segmenter) -> Learner | None:
    """Check a user's `tokenizer`, and open any file of it, before the text is read."""
    if isinstance(tokenizer, str) and (pieces := re.fullmatch(r"pieces(?::(\d{1,9}))?", tokenizer)):
        size = pieces[1] and checks.integer("the number of pieces", int(pieces[1]), 1, 1_000_000)
        return partial(LearntPieces.learn, size or None)
    segmenter = tokenizer if isinstance(tokenizer, Segmenter) else open_segmenter(tokenizer)
    return None if segmenter is None else lambda *_: segmenter


def open_segmenter(tokenizer: Source) -> Segmenter | None:
    """One that needs no learning: "words", "hf:NAME" or a file. "spaces" needs none at all."""
    name = os.fspath(tokenizer) if isinstance(tokenizer, str | os.PathLike) else ""
    segmenter: Segmenter
    if name == "spaces":
        return None
    if name == "words":
        segmenter = UnicodeWords(Tokenizer.standard().state())
    elif name.startswith("hf:"):
        segmenter = HuggingFacePieces(_as_arrays(_from_hub(name.removeprefix("hf:"))))
    elif os.path.isfile(name) and name.endswith(".json"):
        segmenter = HuggingFacePieces(_as_arrays(Path(name).read_bytes()))
    elif os.path.isfile(name):
        segmenter = SentencePieces(_as_arrays(_without_paths(Path(name).read_bytes())))
    else:
        raise ParameterError(
            "tokenizer must be spaces, words, a SentencePiece file or hf:NAME, or in training "
            f"pieces:N, not {tokenizer!r:.80}"
        )
    list(segmenter.cut(["a"]))  # A wrong file is refused now.
    return segmenter


def _without_paths(model: bytes) -> bytes:
    """A SentencePiece file with the paths of its training blanked out.

    It is a protocol buffer of pieces (tag 0x0A) and then the trainer's settings (0x12), which open
    with its inputs (0x0A) and its output (0x12).
    """
    data, at, is_inside = bytearray(model), 0, False
    while field := _FIELD_START.match(model, at):
        size = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(field[2]))
        at = min(field.end() + size, len(model))
        if is_inside:
            data[field.end() : at] = b"_" * (at - field.end())
        elif field[1] == b"\x12":
            at, is_inside = field.end(), True
    return bytes(data)


def _from_hub(name: str) -> bytes:
    """The tokeniser of a folder, or of NAME or NAME@REVISION on the hub."""
    if os.path.isdir(name):
        return Path(name, "tokenizer.json").read_bytes()
    _library("tokenizers")  # It brings the hub's client.
    download = _library("huggingface_hub").hf_hub_download
    repository, _, revision = name.partition("@")
    try:
        # The file as published: version 1 of the library would rewrite it for itself alone.
        return Path(download(repository, "tokenizer.json", revision=revision or None)).read_bytes()
    except Exception as error:  # The hub's client has error classes of its own.
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"cannot get the tokeniser of hf:{name} ({cause}); check its name"
        ) from None


def _as_arrays(data: bytes) -> Arrays:
    return {"data": np.frombuffer(data, np.uint8)}


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        raise InputError(f"this tokeniser needs a library; run `pip install {name}`") from None
