"""PocketSphinx's lattices of the synthetic speech, with its own models and default settings.

    python -m benchmarks.sphinx SPEECH LATTICES

Each part gets a folder of lattices, and beside it the references, the decoder's words with their
times and posteriors, and its processor time. A run that was stopped goes on where it was.
It needs pocketsphinx and piper-tts.
"""

import argparse
import re
import time
from pathlib import Path
from typing import Any

from scipy.io import wavfile

from benchmarks import speech

SENTENCES = {"valid": 300, "test": 300}
FRAME = 0.01


def decode(decoder: Any, recording: Path, lattice: Path) -> tuple[str, float]:
    """Write the lattice. The result is the decoder's words as CTM, and the time that they took."""
    samples = wavfile.read(recording)[1].tobytes()
    start = time.process_time()
    decoder.start_utt()
    decoder.process_raw(samples, full_utt=True)
    decoder.end_utt()
    decoder.hyp()  # It computes the posteriors, which the lattice lacks until then.
    segments = [it for it in decoder.seg() if it.word[0] not in "<["]
    seconds = time.process_time() - start
    decoder.get_lattice().write_htk(str(lattice))
    lines = (
        f"{recording.stem} 1 {it.start_frame * FRAME:.2f} "
        f"{(it.end_frame + 1 - it.start_frame) * FRAME:.2f} "
        f"{re.sub(r'[(][0-9]+[)]$', '', it.word)} {it.prob:.6f}\n"
        for it in segments
    )
    return "".join(lines), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path, help="a folder to keep the audio in")
    parser.add_argument("lattices", type=Path, help="a folder for the results")
    parser.add_argument("--sentences", type=int, nargs=2, default=SENTENCES.values())
    arguments = parser.parse_args()
    from pocketsphinx import Decoder

    decoder = Decoder(samprate=speech.RATE, loglevel="ERROR")
    arguments.speech.mkdir(exist_ok=True)
    for part, count in zip(SENTENCES, arguments.sentences, strict=True):
        (folder := arguments.lattices / part).mkdir(parents=True, exist_ok=True)
        for recording, sentence in speech.recordings(part, count, arguments.speech):
            if (lattice := folder / f"{recording.stem}.slf").exists():
                continue
            unfinished = folder.with_suffix(".part")
            words, seconds = decode(decoder, recording, unfinished)
            results = {".ref": f"{recording.stem} {sentence}\n", ".ctm": words}
            for suffix, text in (results | {".seconds": f"{seconds:.4f}\n"}).items():
                with folder.with_suffix(suffix).open("a") as file:
                    file.write(text)
            unfinished.rename(lattice)


if __name__ == "__main__":
    main()
