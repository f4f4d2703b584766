"""Language models inside Whisper's `generate` and flashlight's decoder, on the synthetic speech.

    python -m benchmarks.fusion SPEECH --kn MODEL --trf MODEL [--valid 40] [--test 100]

SPEECH is a folder that keeps the recordings, wav2vec2's scores and Whisper's encodings. It needs
piper-tts, transformers, torch and flashlight-text.
"""

import argparse
import re
import time
from collections.abc import Callable
from itertools import groupby, product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from flashlight.lib.text import decoder
from scipy.io import wavfile
from transformers import WhisperForConditionalGeneration, WhisperProcessor
from transformers.modeling_outputs import BaseModelOutput

import trfkit
from benchmarks import harness, speech
from trfkit import asr
from trfkit.compat.flashlight import LM
from trfkit.compat.transformers import LogitsProcessor

WHISPER = "openai/whisper-tiny"
WEIGHTS, BONUSES = (1.0, 1.5, 2.0, 3.0), (-1.0, 1.0, 3.0)  # Flashlight's, which weigh log10.


def errors(sentences: list[str], texts: list[str]) -> asr.ErrorRate:
    references, hypotheses = ({str(n): x for n, x in enumerate(it)} for it in (sentences, texts))
    return asr.ErrorRate(references, hypotheses, fold_case=True, strip_punctuation=True)


def show(found: dict[str, asr.ErrorRate]) -> None:
    for name, each in found.items():
        low, high = (100 * end for end in each.interval())
        harness.figure(f"{name}: WER % ({low:.1f} to {high:.1f}) of {each.length}", 100 * each.rate)
    for one, other in ("kn", "none"), ("trf", "none"), ("trf", "kn"):
        result = found[one].compare(found[other])
        low, high = (100 * end for end in result.interval)
        harness.figure(f"{one} less {other} ({low:+.1f} to {high:+.1f})", 100 * result.difference)


class Whisper:
    """The encoder's output is the same for every model, so it is kept, with its time."""

    def __init__(self, part: str, count: int, folder: Path) -> None:
        self.processor = WhisperProcessor.from_pretrained(WHISPER)
        self.network = WhisperForConditionalGeneration.from_pretrained(WHISPER).eval()
        files, self.sentences = zip(*speech.recordings(part, count, folder), strict=True)
        if not (path := folder / f"{part}.{count}.whisper").exists():
            rng, start = np.random.default_rng(0), time.process_time()
            encoded = [self._encode(speech.noisy(wavfile.read(x)[1], rng)) for x in files]
            torch.save((encoded, time.process_time() - start), path)
        self.encoded, self.seconds = torch.load(path)

    @torch.no_grad()
    def _encode(self, wave: np.ndarray) -> torch.Tensor:
        heard = self.processor(wave, sampling_rate=speech.RATE, return_tensors="pt")
        return self.network.get_encoder()(heard.input_features).last_hidden_state

    def transcribe(self, number: int, beams: int, fusion: list[Any]) -> str:
        tokens = self.network.generate(
            encoder_outputs=BaseModelOutput(self.encoded[number]),
            language="en",
            num_beams=beams,
            max_new_tokens=60,
            logits_processor=fusion,
        )
        return self.processor.decode(tokens[0], skip_special_tokens=True).strip()


def whisper(models: dict[str, Any], test: Whisper, beams: int) -> None:
    harness.heading(f"Whisper with {beams} beams, at the default weight")
    fusions = {"none": []} | {
        name: [LogitsProcessor(model, test.processor.tokenizer)] for name, model in models.items()
    }
    texts: dict[str, list[str]] = {name: [] for name in fusions}
    seconds = dict.fromkeys(fusions, 0.0)
    for number, name in product(range(len(test.sentences)), fusions):
        start = time.process_time()
        texts[name].append(test.transcribe(number, beams, fusions[name]))
        seconds[name] += time.process_time() - start
    show({name: errors(list(test.sentences), own) for name, own in texts.items()})
    for name, own in texts.items():
        for kind, pattern in {"capitals": "[A-Z]", "marks": "[.,?!;:]"}.items():
            harness.figure(f"{name}: {kind}", len(re.findall(pattern, " ".join(own))))
        ratio = (test.seconds + seconds[name]) / (test.seconds + seconds["none"])
        harness.figure("  times the processor time", ratio, at_most=1.15)
        harness.figure("  of the decoder alone", seconds[name] / seconds["none"])


def lexicon_decoder(model: Any, labels: list[str]) -> Callable[..., list[str]]:
    """Over the model's words, in wav2vec2's upper case."""
    words = ["<unk>", *(x.upper() for x in model.vocabulary_ if set(x) <= set(labels))]
    lm, gap, blank = LM(model, words), labels.index("|"), labels.index("<pad>")
    trie, start = decoder.Trie(len(labels), gap), lm.start(False)
    for number, word in enumerate(words[1:], 1):
        trie.insert([*map(labels.index, word.lower()), gap], number, lm.score(start, number)[1])
    trie.smear(decoder.SmearingMode.MAX)

    def decode(matrices: list[np.ndarray], weight: float, bonus: float) -> list[str]:
        ctc = decoder.CriterionType.CTC
        options = decoder.LexiconDecoderOptions(50, 10, 25, weight, bonus, -np.inf, 0, False, ctc)
        search = decoder.LexiconDecoder(options, trie, lm, gap, blank, 0, [], False)
        best = (search.decode(x.ctypes.data, *x.shape)[0] for x in matrices)
        return [" ".join(words[at] for at in each.words if at >= 0) for each in best]

    return decode


def flashlight(models: dict[str, Any], valid: Any, test: Any) -> None:
    harness.heading("wav2vec2 in flashlight's decoder with a beam of 50, tuned on valid")
    sentences, matrices, labels = test
    paths = ([labels[at] for at, _ in groupby(x.argmax(1))] for x in matrices)
    texts = {"none": ["".join(x).replace("<pad>", "").replace("|", " ") for x in paths]}
    for name, model in models.items():
        decode = lexicon_decoder(model, labels)
        tried = {
            x: errors(valid[0], decode(valid[1], *x)).errors for x in product(WEIGHTS, BONUSES)
        }
        setting, start = min(tried, key=tried.__getitem__), time.process_time()
        texts[name] = decode(matrices, *setting)
        harness.figure(f"{name} at {setting}: processor seconds", time.process_time() - start)
    show({name: errors(sentences, own) for name, own in texts.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path)
    parser.add_argument("--kn", type=Path, required=True)
    parser.add_argument("--trf", type=Path, required=True)
    parser.add_argument("--valid", type=int, default=40, help="utterances to tune on")
    parser.add_argument("--test", type=int, default=100, help="utterances to score")
    parser.add_argument("--beams", type=int, nargs="*", default=[1, 4], help="Whisper's")
    given = parser.parse_args()
    torch.set_num_threads(1)
    models = {"kn": trfkit.load(given.kn), "trf": trfkit.load(given.trf)}
    parts = ("valid", given.valid), ("test", given.test)
    flashlight(models, *(speech.utterances(*part, given.speech) for part in parts))
    for beams in given.beams:
        whisper(models, Whisper("test", given.test, given.speech), beams)


if __name__ == "__main__":
    main()
