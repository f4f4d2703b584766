"""A model's contents as `Tagger.info` and `Tagger.dump` give them."""

from collections.abc import Iterator
from dataclasses import dataclass

from trfkit._io import crfsuite


@dataclass(repr=False)
class ParsedDump:
    """Ids and the header's values are strings, and weights have six decimals, as in the text."""

    header: dict[str, str]
    labels: dict[str, str]
    attributes: dict[str, str]
    transitions: dict[tuple[str, str], float]
    state_features: dict[tuple[str, str], float]


def describe(data: bytes) -> ParsedDump:
    stored = crfsuite.parse(data, "the model")
    labels, attributes = stored.labels, list(stored.attributes)

    def named(features: crfsuite.Features, sources: list[str]) -> dict[tuple[str, str], float]:
        rows = zip(*(column.tolist() for column in features), strict=True)
        return {(sources[a], labels[b]): round(weight, 6) for a, b, weight in rows}

    header = crfsuite.read_header(data)._asdict()
    return ParsedDump(
        {name: _spelt(name, value) for name, value in header.items()},
        {name: str(number) for number, name in enumerate(labels)},
        {name: str(number) for number, name in enumerate(attributes)},
        named(stored.transitions, labels),
        named(stored.states, attributes),
    )


def text_of(info: ParsedDump) -> str:
    def weights(features: dict[tuple[str, str], float], kind: int) -> Iterator[str]:
        return (f"({kind}) {a} --> {b}: {weight:f}" for (a, b), weight in features.items())

    sections = {
        "FILEHEADER": (f"{name}: {value}" for name, value in info.header.items()),
        "LABELS": (f"{number:>5}: {name}" for name, number in info.labels.items()),
        "ATTRIBUTES": (f"{number:>5}: {name}" for name, number in info.attributes.items()),
        "TRANSITIONS": weights(info.transitions, 1),
        "STATE_FEATURES": weights(info.state_features, 0),
    }
    return "".join(
        f"{title} = {{\n" + "".join(f"  {line}\n" for line in lines) + "}\n\n"
        for title, lines in sections.items()
    )


def _spelt(name: str, value: int | bytes) -> str:
    if isinstance(value, bytes):
        return value.decode()
    return f"0x{value:X}" if name.startswith("off_") else str(value)
