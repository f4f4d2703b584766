"""Language models of texts that are larger than their memory.

LINUX_TEXT names the folder that `benchmarks.linux_text` wrote.
"""

import filecmp
import os
import sys
import time
from pathlib import Path

import trfkit
from benchmarks import harness, kenlm_tools
from benchmarks.loopback import Loopback
from benchmarks.trf_models import Trained, Workshop, main

WORKER_MIB = 600  # Of address space.


def _kneser_ney(text: Path, model: Path, *options: object) -> harness.Run:
    return harness.trfkit("lm", "train", text, "-o", model, "--model", "kn", "--quiet", *options)


def _as_is(model: Path, test: Path) -> float:
    return trfkit.load(model).set_params(as_is=True).perplexity(test)


def _show(name: str, run: harness.Run, gigabytes: float | None = None) -> None:
    harness.figure(f"{name}, seconds", run.seconds)
    harness.figure("  CPU seconds", run.cpu_seconds)
    harness.figure("  peak GB", run.peak_mib * 2**20 / 1e9, at_most=gigabytes)


def _setting(name: str) -> Path:
    return Path(os.environ.get(name) or sys.exit(f"Set {name}; see benchmarks/large_texts.py."))


def _novels(workshop: Workshop) -> Path:
    return kenlm_tools.plain_text("novels/train-10m", workshop.folder / "novels.txt")


def kn_novels(workshop: Workshop) -> None:
    text, whole, limited = _novels(workshop), workshop.folder / "a.kn", workshop.folder / "b.kn"
    _show("no limit", _kneser_ney(text, whole))
    for limit in (0.5, 0.25):
        _show(f"--memory-limit {limit}", _kneser_ney(text, limited, "--memory-limit", limit), limit)
        harness.figure("  the same file", filecmp.cmp(whole, limited, shallow=False), at_least=1)


def kn_linux(workshop: Workshop) -> None:
    folder, linux = workshop.folder, _setting("LINUX_TEXT")
    model, text, arpa, binary = (folder / name for name in ("linux.kn", "all", "arpa", "binary"))
    with open(text, "wb") as file:
        file.writelines(part.read_bytes() for part in sorted((linux / "train").iterdir()))
    _show("trfkit", ours := _kneser_ney(text, model, "--memory-limit", 2), 2)
    _show("lmplz", first := kenlm_tools.run("lmplz", "-o5", "-S2G", stdin=text, output=arpa))
    _show("build_binary", second := kenlm_tools.run("build_binary", arpa, binary, stdin=text))
    harness.figure("times as fast", (first.seconds + second.seconds) / ours.seconds, at_least=2)
    harness.figure("test perplexity, as is", _as_is(model, linux / "test.txt"))
    summary = kenlm_tools.run("query", "-v", "summary", binary, stdin=linux / "test.txt").stdout
    print(f"KenLM's: {summary.splitlines()[0]}")
    for path in (text, arpa, binary):
        path.unlink()


def kn_cluster(workshop: Workshop) -> None:
    """Four workers count their own files, and one is killed when it has read them."""
    text, local, remote = (
        _setting("LINUX_TEXT") / "train",
        workshop.folder / "a.kn",
        workshop.folder / "b.kn",
    )
    _show("one machine, with no limit", _kneser_ney(text, local))
    for kill in (False, True):
        with Loopback(WORKER_MIB) as cluster:
            cluster.scale(4)

            def callback(progress: trfkit.Progress, kill: bool = kill) -> None:
                if kill and len(cluster.workers) == 4:
                    cluster.kill_worker()

            start, own = time.perf_counter(), time.process_time()
            with trfkit.use_cluster(cluster.address):
                model = trfkit.NgramLanguageModel(memory_limit=0.5)
                model.fit(text, callback=callback).save(remote)
            name = f"{len(cluster.workers)} workers left, of {WORKER_MIB} MiB each, seconds"
            harness.figure(name, time.perf_counter() - start)
            harness.figure("  the client's CPU seconds", time.process_time() - own)
        harness.figure("  the same file", filecmp.cmp(local, remote, shallow=False), at_least=1)
        filecmp.clear_cache()


def _beside_kneser_ney(workshop: Workshop, model: Trained, text: Path, test: Path) -> float:
    _kneser_ney(text, peer := workshop.folder / "peer.kn")
    ours, theirs = model.perplexity(test), _as_is(peer, test)
    harness.figure("  Kneser-Ney 5-gram", theirs)
    return 100 * (1 - ours / theirs)


def trf_limited(workshop: Workshop) -> None:
    text = _novels(workshop)
    valid, test = (harness.corpus(f"novels/{part}.txt.xz") for part in ("valid", "test"))
    model = workshop.make("novels-1gb", "train", text, "--valid", valid, "--memory-limit", 1)
    model.show_cost(gigabytes=1)
    harness.figure("  below it, %", _beside_kneser_ney(workshop, model, text, test), at_least=15)


def trf_linux(workshop: Workshop) -> None:
    text, valid, test = (_setting("LINUX_TEXT") / n for n in ("train", "valid.txt", "test.txt"))
    model = workshop.make("linux", "train", text, "--valid", valid, "--memory-limit", 8)
    model.show_cost(minutes=60, gigabytes=8)
    harness.figure("  below it, %", _beside_kneser_ney(workshop, model, text, test), at_least=10)
    _kneser_ney(text, peer := workshop.folder / "peer.kn", "--order", 9)
    harness.figure("  Kneser-Ney of the TRF's own order, 9", _as_is(peer, test))


PARTS = kn_novels, kn_linux, kn_cluster, trf_limited, trf_linux

if __name__ == "__main__":
    main("Large texts", {part.__name__.replace("_", "-"): part for part in PARTS})
