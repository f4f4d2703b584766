"""Training TRFs under measurement, and their checked perplexities."""

import argparse
import dataclasses
import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import trfkit
from benchmarks import harness

RECHECK = {"particles": 100_000, "seed": 1}


@dataclasses.dataclass(frozen=True)
class Trained:
    path: Path
    run: harness.Run

    def show_cost(self, minutes: float | None = None, gigabytes: float | None = None) -> None:
        facts = self.run.json
        harness.figure("  minutes", self.run.seconds / 60, at_most=minutes)
        harness.figure("  CPU minutes", self.run.cpu_seconds / 60)
        harness.figure("  peak GB", self.run.peak_mib * 2**20 / 1e9, at_most=gigabytes)
        harness.figure("  M features", facts["features"] / 1e6)
        harness.figure("  file, MB", self.path.stat().st_size / 1e6)
        print(f"  hidden mass check: {facts['hidden_mass_check']}", flush=True)

    def perplexity(self, text: Path, at_most: float | None = None) -> float:
        """The worse of the stored normaliser's and a larger, independent one's."""
        model = trfkit.load(self.path).set_params(as_is=True, unchecked=True)
        stored = model.perplexity(text)
        if model.check_["outcome"] == "failed":
            print("  The check for hidden mass failed, so no perplexity meets a target: MISSED")
            at_most = None
        again = model.normalize("smc", **RECHECK).perplexity(text)
        harness.figure("  test perplexity, by the stored SMC estimate", stored)
        harness.figure(
            "  moved by 100,000 new particles, %", abs(again / stored - 1) * 100, at_most=0.5
        )
        harness.figure("  the worse of the two", max(stored, again), at_most=at_most)
        return max(stored, again)


@dataclasses.dataclass(frozen=True)
class Workshop:
    """A folder of models, so that parts can share one that is trained once."""

    folder: Path

    def make(self, name: str, *arguments: object) -> Trained:
        path, record = self.folder / f"{name}.trf", self.folder / f"{name}.json"
        if not record.exists():
            run = harness.trfkit("lm", *arguments, "-o", path, "--json")
            record.write_text(json.dumps(dataclasses.asdict(run)))
        print(name, flush=True)
        return Trained(path, harness.Run(**json.loads(record.read_text())))

    def ptb(self, name: str, *options: object) -> Trained:
        return self.make(f"ptb-{name}", "train", ptb("train"), "--valid", ptb("valid"), *options)


def ptb(part: str) -> Path:
    return harness.corpus(f"ptb/{part}.txt.xz")


def main(title: str, parts: Mapping[str, Callable[[Workshop], None]]) -> None:
    parser = argparse.ArgumentParser(description=title)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="save and reuse models here")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)}")
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        for name in arguments.parts or parts:
            harness.heading(f"{title}: {name}")
            parts[name](Workshop(folder))
