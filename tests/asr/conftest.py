import pytest

import trfkit
from trfkit import asr
from trfkit._io.folders import DATA


@pytest.fixture(scope="session")
def samples():
    return DATA / "samples"


@pytest.fixture(scope="session")
def trigram(samples):
    return trfkit.NgramLanguageModel(3).fit(samples / "text.train.txt")


@pytest.fixture(scope="session")
def trigram_file(trigram, tmp_path_factory):
    trigram.save(path := tmp_path_factory.mktemp("asr") / "kn")
    return path


def read_part(folder, part, suffix=""):
    lists = asr.read_nbest(folder / f"{part}.nbest.tsv{suffix}")
    return lists, asr.read_transcripts(folder / f"{part}.ref{suffix}")


@pytest.fixture(scope="session")
def dev(samples):
    return read_part(samples, "dev")


@pytest.fixture(scope="session")
def held_out(samples):
    return read_part(samples, "test")


@pytest.fixture(scope="session")
def librispeech(corpora):
    return {part: read_part(corpora / "librispeech", part, ".xz") for part in ("dev", "test")}


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return write
