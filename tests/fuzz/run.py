"""Coverage-guided fuzzing of the parsers. `.ci/fuzz` runs it on a build with sanitizers."""

import logging
import multiprocessing
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["trfkit"], enable_loader_override=False):
    from tests.fuzz import parsers

    for kind in parsers.zoo.ZOO:
        parsers.saved(kind)


def fuzz(name, corpus, folder, seconds):
    for number, seed in enumerate(parsers.seeds_of(name, folder)):
        (corpus / f"seed-{number}").write_bytes(seed)
    limits = f"-max_total_time={seconds}", "-timeout=20", "-rss_limit_mb=4096"
    arguments = [name, str(corpus), *limits, f"-artifact_prefix={corpus}-"]

    def feed(data):
        try:
            parsers.feed(name, data, folder)
        except Exception:
            Path(f"{corpus}-exception").write_bytes(data)
            raise

    atheris.Setup(arguments, feed)
    atheris.Fuzz()


def survives(name, corpus, seconds):
    """In a process of its own, since libFuzzer runs once and then exits."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = name, corpus, Path(folder), seconds
        process = multiprocessing.get_context("fork").Process(target=fuzz, args=arguments)
        process.start()
        process.join()
    return process.exitcode == 0


if __name__ == "__main__":
    logging.disable()
    warnings.simplefilter("ignore")
    seconds, *names = sys.argv[1:]
    failed = []
    for name in names or parsers.PARSERS:
        (corpus := Path("corpus", name)).mkdir(parents=True, exist_ok=True)
        if not survives(name, corpus, seconds):
            failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
