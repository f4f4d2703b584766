import re
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

import trfkit

pytest.importorskip("transformers")
pytestmark = pytest.mark.slow

SAID = "the old sailor loads the boat near the river"


def test_whispers_beams_are_rescored_and_its_search_is_steered(tmp_path, capsys):
    if not shutil.which("flite"):
        pytest.skip("needs flite, to speak")
    root, recording = Path(__file__).parents[2], tmp_path / "u1.wav"
    subprocess.run(["flite", "-voice", "rms", "-t", SAID, "-o", recording], check=True)
    trfkit.NgramLanguageModel(3).fit(root / "data/samples/text.train.txt").save(tmp_path / "lm")
    example = runpy.run_path(f"{root}/examples/whisper_rescoring.py")
    example["main"](tmp_path / "lm", recording)
    utterance, *pairs = capsys.readouterr().out.split()
    words, confidences = zip(*(pair.split(":") for pair in pairs), strict=True)
    assert (utterance, " ".join(words)) == ("u1", SAID)
    assert all(0.5 < float(confidence) <= 1 for confidence in confidences)

    processor = example["WhisperProcessor"].from_pretrained(example["WHISPER"])
    network = example["WhisperForConditionalGeneration"].from_pretrained(example["WHISPER"])
    heard = processor(example["samples_of"](recording), sampling_rate=16_000, return_tensors="pt")
    fusion = trfkit.compat.transformers.LogitsProcessor(tmp_path / "lm", processor.tokenizer)
    [tokens] = network.generate(**heard, logits_processor=[fusion], return_timestamps=True)
    text = processor.decode(tokens, skip_special_tokens=True)
    assert re.fullmatch(r" The old sailor load.* the boat near the river\.", text)
