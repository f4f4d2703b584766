"""KenLM's own programs, built from its source package, and the text that both sides are given."""

import lzma
import os
import subprocess
import sys
import tarfile
from pathlib import Path

from benchmarks import harness

VERSION = "0.3.0"
_BUILD = Path(__file__).parent.parent / "build"


def program(name: str) -> Path:
    """`query`, `build_binary` or `lmplz`: from the folder KENLM_BIN, or else built here once.

    The first two need only a C++ compiler; `lmplz` needs CMake and Boost too.
    """
    if folder := os.environ.get("KENLM_BIN"):
        return Path(folder, name)
    source = _source()
    built = source / "bin" / name
    if not built.exists():
        steps = [["bash", "compile_query_only.sh"]]
        if name == "lmplz":
            steps = [["cmake", ".", "-DCMAKE_BUILD_TYPE=Release"], ["make", "-j2", name]]
        for step in steps:
            environment = os.environ | {"CXXFLAGS": "-march=native"}
            subprocess.run(step, cwd=source, env=environment, stdout=sys.stderr, check=True)
    return built


def run(name: str, *arguments: object, stdin: Path, output: Path | None = None) -> harness.Run:
    """Measure a program that reads standard input. Its chatter is shown only if it fails."""
    script = 'log=$("$@" < "$0" 2>&1 >&3) || { echo "$log" >&2; exit 1; }'
    shell = ["sh", "-c", f"exec 3>&1; {script}"]
    return harness.measure(*shell, stdin, program(name), *arguments, output=output)


def quantized_trie(arpa: Path, target: Path) -> Path:
    run("build_binary", "-q", 8, "-b", 8, "-a", 22, "trie", arpa, target, stdin=Path(os.devnull))
    return target


def plain_text(corpus: str, target: Path, *, rename_unknown: bool = False) -> Path:
    """A corpus, decompressed. lmplz refuses a literal <unk>, so that can become a plain word."""
    text = lzma.decompress(harness.corpus(f"{corpus}.txt.xz").read_bytes())
    target.write_bytes(text.replace(b"<unk>", b"UNKNOWN") if rename_unknown else text)
    return target


def _source() -> Path:
    source = _BUILD / f"kenlm-{VERSION}"
    if not source.exists():
        download = ["download", "--quiet", "--no-deps", "--no-binary", "kenlm", "--dest", _BUILD]
        subprocess.run([sys.executable, "-m", "pip", *download, f"kenlm=={VERSION}"], check=True)
        with tarfile.open(f"{source}.tar.gz") as archive:
            archive.extractall(_BUILD, filter="data")
    return source
