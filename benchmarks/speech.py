"""Synthetic speech for held-out sentences of the novels, and wav2vec2's letter scores for it.

Speaking needs piper-tts, and the scores need transformers and torch. Both download their models.
"""

import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import wavfile
from scipy.signal import resample_poly

from benchmarks import harness
from trfkit._io.text import read_lines

ACOUSTIC_MODEL = "facebook/wav2vec2-base-960h"
LJSPEECH = "en_US/ljspeech/medium/en_US-ljspeech-medium"
JOHN = "en_US/john/medium/en_US-john-medium"
CORI = "en_GB/cori/high/en_GB-cori-high"  # Several times as slow, so it speaks less.
VOICES = (LJSPEECH, JOHN) * 6 + (CORI,)
RATE = 16_000
LENGTHS = range(6, 15)
# Below the speech. On clean synthetic speech, wav2vec2 leaves a language model little to do.
NOISE_DECIBELS = 12


def recordings(part: str, count: int, folder: Path) -> Iterator[tuple[Path, str]]:
    """A clean 16-bit WAV file for each of the first short sentences. Kept in `folder`."""
    lines = (line for _, line in read_lines(harness.corpus(f"novels/{part}.txt.xz")))
    sentences = [line for line in lines if len(line.split()) in LENGTHS][:count]
    for number, sentence in enumerate(sentences):
        if not (path := folder / f"{part}-{number:04}.wav").exists():
            unfinished = path.with_suffix(".part")
            wavfile.write(unfinished, RATE, _spoken(sentence, VOICES[number % len(VOICES)]))
            unfinished.rename(path)
        yield path, sentence


def utterances(
    part: str, count: int, folder: Path
) -> tuple[list[str], list[np.ndarray], list[str]]:
    """The sentences, a matrix of log probabilities for each, and its columns. Kept in `folder`."""
    if not (path := folder / f"{part}.{count}.npz").exists():
        files, sentences = zip(*recordings(part, count, folder), strict=True)
        rng = np.random.default_rng(0)
        matrices, labels = _recognized([noisy(wavfile.read(file)[1], rng) for file in files])
        np.savez(path, *matrices, text=json.dumps([sentences, labels]))
    with np.load(path) as saved:
        texts, labels = json.loads(str(saved["text"]))
        return texts, [saved[f"arr_{n}"] for n in range(len(texts))], labels


@functools.cache
def _voice(name: str) -> Any:
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from piper import PiperConfig, PiperVoice

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Waiting threads would spin.
    onnxruntime.set_seed(0)
    model, config = (
        hf_hub_download("rhasspy/piper-voices", f"en/{name}.onnx{end}") for end in ("", ".json")
    )
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return PiperVoice(session, PiperConfig.from_dict(json.loads(Path(config).read_text())))


def _spoken(sentence: str, voice: str) -> np.ndarray:
    chunks = list(_voice(voice).synthesize(f"{sentence}."))
    wave = np.concatenate([chunk.audio_float_array for chunk in chunks])
    wave = np.pad(resample_poly(wave, RATE, chunks[0].sample_rate), RATE // 10)
    return np.round(wave * 2**14).astype(np.int16)  # Half of full scale, so that nothing clips.


def noisy(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    wave = samples / 2**15
    return wave + rng.normal(0, wave.std() * 10 ** (-NOISE_DECIBELS / 20), len(wave))


def _recognized(waves: list[np.ndarray]) -> tuple[list[np.ndarray], list[str]]:
    import torch
    from transformers import AutoModelForCTC, AutoProcessor

    processor = AutoProcessor.from_pretrained(ACOUSTIC_MODEL)
    model = AutoModelForCTC.from_pretrained(ACOUSTIC_MODEL).eval()
    inputs = (processor(wave, sampling_rate=RATE, return_tensors="pt") for wave in waves)
    with torch.inference_mode():
        matrices = [model(each.input_values).logits[0].log_softmax(-1).numpy() for each in inputs]
    numbers = processor.tokenizer.get_vocab()
    return matrices, [label.lower() for label in sorted(numbers, key=numbers.get)]
