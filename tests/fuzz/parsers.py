"""Every parser, with good inputs to mutate. Any bytes must be read, or refused on purpose."""

import contextlib
import functools
import json
from pathlib import Path

import xxhash

import trfkit
from tests.released import zoo
from trfkit import asr, fields
from trfkit._io import folders
from trfkit._lm.cluster import read_classes
from trfkit._trf.templates import read_templates
from trfkit.compat import pycrfsuite

PARSERS = {}
FILE_BREAK = "\n====\n"  # Parts one input into the files of a folder.

COLUMNS = "-DOCSTART- x O\n\nAda NNP B-PER\n中 SYM O\n\n# # ?\nmet VBD O|B-PER\n"
CONLLU = (
    "# text = Dogs\n1-2\tDon't\t_\t_\t_\t_\t_\t_\t_\t_\n1\tDo\tdo\tAUX\tV\t_\t0\troot\t_\t_\n"
    "2\tn't\tnot\tPART\tR\t_\t1\tadv\t_\t_\n2.1\tgo\t_\t_\t_\t_\t_\t_\t1:x\t_\n\n"
)
ARPA = (
    "\\data\\\nngram 1=4\nngram 2=2\nngram 3=1\n\n"
    "\\1-grams:\n-1\t<unk>\n0\t<s>\t-0.3\n-0.6\t</s>\n-0.4\ta\t-2e-1\n\n"
    "\\2-grams:\n-0.2\t<s> a\t-0.1\n-0.3\ta </s>\n\n"
    "\\3-grams:\n-0.1\t<s> a </s>\n\n\\end\\\n"
)
SLF = (
    "VERSION=1.0\nUTTERANCE=u\nbase=10 lmscale=2 wdpenalty=-1\nN=4 L=4\nI=0 t=0.0 W=!NULL\n"
    'I=1 t=0.4 W=caf\\303\\251\nI=2 t=0.5 W="a b"\nI=3 t=1 W=</s>\nJ=0 S=0 E=1 a=-20 l=-1\n'
    "J=1 S=0 E=2 a=-21 l=-2\nJ=2 S=1 E=3 a=-4 l=-1\nJ=3 S=2 E=3 a=-4 l=-1\n"
)


def parser(*seeds):
    """A seed is text, bytes, or a function that makes the bytes in a given file."""

    def register(read):
        PARSERS[read.__name__] = read, seeds
        return read

    return register


def seeds_of(name, folder):
    made = (seed(folder / "seed") if callable(seed) else seed for seed in PARSERS[name][1])
    return [seed.encode() if isinstance(seed, str) else seed for seed in made]


def feed(name, data, folder):
    """Whether any of the parser's readings accepts the bytes."""
    (path := folder / "input").unlink(missing_ok=True)  # A model may still have the old one mapped.
    path.write_bytes(data)
    accepted = False
    for reading in PARSERS[name][0](path):
        with contextlib.suppress(trfkit.TrfkitError):
            reading()
            accepted = True
    return accepted


@functools.cache
def saved(name):
    return trfkit.load(zoo.PRESENT / f"{name}.model")


def tagging(model, path, **options):
    file = trfkit.TaggedFile(path, **options)
    return lambda: list(saved(model).tag_file(file)), lambda: saved(model).evaluate(file)


@parser(COLUMNS, "a b\tO\r\n\r\nc\tB-PER", CONLLU)
def columns(path):
    return (
        *tagging("crf", path, missing="?"),
        *tagging("crf", path, format="conllu"),
        lambda: list(saved("crf-segment").tag_file(path)),
        lambda: trfkit.TaggedFile(path, missing="?").read(),
        lambda: fields.read_conllu(path, relations=True),
    )


@parser("@weight:2\nO\tw\\:Ada\tsize:-1.5e0\nB-PER\tw\\:中\ta\\\\b\n\nO\n")
def crfsuite_text(path):
    file = trfkit.TaggedFile(path, format="crfsuite")
    training = trfkit.CRF(max_iterations=1, threads=1)
    return *tagging("crf-dicts", path, format="crfsuite"), lambda: training.fit(file)


@parser(
    'U0:%x[-1,0]/%x[@1,0]\n# note\nu1:%t[0,0,"^\\u.*a?$"]%M[1,0,"\\d*."]\n*:%lower[0,0]\nB\n',
    "@l2 0.5\n@edges wapiti\n@pairs all\n"
    "U:%prefix[0,0,2]%suffix[0,0,1]\nB:%shape[0,0,2]%beyond[2,0]\n",
)
def tagger_templates(path):
    model = trfkit.CRF(template=path, max_iterations=1, threads=1)
    return [lambda: model.fit(zoo.WORDS, zoo.TAGS).predict(zoo.WORDS)]


def crfsuite_bytes(path):
    trainer = pycrfsuite.Trainer(verbose=False)
    trainer.append(zoo.DICTS[0], zoo.TAGS[0])
    trainer.train(str(path))
    return path.read_bytes()


@parser(crfsuite_bytes)
def crfsuite_model(path):
    def tag():
        with contextlib.closing(tagger := pycrfsuite.Tagger()):
            tagger.open(str(path))
            tagger.tag(zoo.DICTS[0])

    return [tag]


@parser(
    '{"text": "Ada 😀 met", "spans": [{"start": 0, "end": 3, "label": "P", "text": "Ada"}]}\n'
    '{"text": "😀 Ada", "label": [[3, 6, "P"]], "answer": "accept"}\n',
    '[{"data": {"text": "a b"}, "annotations": [{"result": [{"value": '
    '{"start": 0, "end": 1, "labels": ["P"]}}]}]}]',
)
def documents(path):
    training = trfkit.CRF(max_iterations=1, threads=1)
    return (
        *tagging("crf", path, format="jsonl"),
        lambda: list(saved("crf").tag_file(trfkit.TaggedFile(path, format="raw"), html=True)),
        lambda: training.fit(trfkit.TaggedFile(path, format="jsonl")),
    )


@parser(
    "Ada met\tPER\n中\n",
    '{"label": "P", "pattern": [{"LOWER": {"IN": ["ada"]}}, {"TEXT": "met", "OP": "?"}]}\n',
    "2 2\nAda 0.5 -1e-1\n中 1 2\n",
)
def knowledge(path):
    def train(kind):
        trfkit.CRF(max_iterations=1, threads=1, **{kind: path}).fit(zoo.WORDS, zoo.TAGS)

    return [functools.partial(train, kind) for kind in ("gazetteer", "vectors")]


@parser(
    *(
        lambda _, name=name: (Path(__file__).parents[1] / "tagging/text_models" / name).read_bytes()
        for name in ("crfpp.model", "wapiti-crf.model")
    )
)
def text_models(path):
    def tag():
        if isinstance(model := trfkit.load(path), trfkit.CRF):
            model.predict([[("a", "x"), ("é", "y")]])

    return [tag]


@parser(ARPA)
def arpa(path):
    def use():
        model = trfkit.NgramLanguageModel.from_arpa(path).set_params(threads=1)
        model.score_batch(zoo.PROBES)
        model.save_arpa(path.with_name("again.arpa"))

    return [use]


@parser(
    "<s> a b 中 </s>\n\n<unk> c\r\n a\tb",
    "a 0\nb 1\nc 1\n",
    *(
        lambda _, preset=preset: Path(preset).read_bytes()
        for preset in folders.presets("features").values()
    ),
)
def language_model_files(path):
    """Text, word classes and a TRF's features."""
    return (
        lambda: saved("trf").score_batch(path),
        lambda: saved("trf-zero").score_batch(path),
        lambda: trfkit.NgramLanguageModel(3, threads=1).fit(path),
        lambda: read_classes(path, saved("trf")._vocabulary),
        lambda: read_templates(path),
    )


@parser(
    "O w:Ada size\n\nB-PER w:中 w:中\n",
    "+1 qid:3 1:0.5 17:-2 # note\n-1.0 2:1e3\n",
    'id,label,a,b\n1,x,"p, q",0.5\n2,y,r,t:2\n',
)
def maxent_examples(path):
    models = (
        trfkit.MaxEnt(file_format=f, max_iterations=1, threads=1)
        for f in ("text", "values", "svmlight")
    )
    return [lambda model=model: model.fit(path).score(path) for model in models]


@parser(
    'Title\nutt\trank\tam\ttext\nu-1\t2\t-4.5\ta "b"\nu-1\t1\t-4\t\n',
    'utt;am;text\nu;"-1.5";"a; b"\nu;-2;c\n',
    json.dumps({"u": {"ref": "a", "hyp_1": {"score": -1, "text": "a b"}}}),
    json.dumps([{"input": ["a", "b"], "score": [-1, -2.5], "output": "a"}]),
    "0 ||| a |0-1| b ||| LM0= -1 TM= 1 2 ||| -3\n",
    "a b\t-1\nc\t-2\n",
)
def nbest_files(path):
    return lambda: asr.read_nbest(path), lambda: asr.read_nbest(path, format="nemo", beam_size=2)


@parser(
    f"u-1 a b\nu-2 c\n{FILE_BREAK}u-1 1.5\nu-2 2\n",
    f"u a b\n{FILE_BREAK}u tensor(-1.5, device='cuda:0')\n",
    "-10 -2 2 <s> a b </s>\n",
    "NBestList1.0\n(-20) a b\n",
    "NBestList2.0\n(-20) a ( st: 0.1 et: 0.3 g: -2 a: -9 ) b ( st: 0.3 et: 0.5 g: -1 a: -8 )\n",
)
def nbest_folders(path):
    layouts = {
        "kaldi": ("words_text", "acwt"),
        "espnet": ("1best_recog/text", "1best_recog/score"),
        "srilm": ("u.score",),
    }
    parts = path.read_bytes().split(FILE_BREAK.encode())
    for format, names in layouts.items():
        for name, part in zip(names, parts * 2, strict=False):
            (file := path.with_name(format) / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(part)
    return [functools.partial(asr.read_nbest, path.with_name(f), format=f) for f in layouts]


@parser(
    "u1 a b\nu2\n",
    "a { b / c d / @ } (e) (u1)\n",
    '{"text": "a b", "audio_filepath": "u"}\n',
    ";; note\nu A s 0.0 1.5 <o> a { b / c }\nu A s 2.0 3.0 d\n",
    "u A 0.0 0.5 a 0.9\nu A 2.0 0.5 b\n",
    "u1-1 -2.5\nu1-2 -1\n",
    lambda _: (zoo.PRESENT / "rescorer.weights").read_bytes(),
)
def rescoring_files(path):
    """Transcripts, outside scores, word maps and weights."""

    def count_errors():
        references = asr.read_transcripts(path)
        asr.ErrorRate(references, dict.fromkeys(references, "a c"))

    lists, models = asr.NBestLists({"u1": ["a", "b"]}, {"am": [-1, -2]}), {"kn": saved("ngram")}
    return (
        count_errors,
        lambda: asr.read_scores(path, lists),
        lambda: asr.Rescorer(models, word_maps={"kn": path}).predict(lists),
        lambda: asr.Rescorer.load(path, models).predict(lists),
    )


@parser(
    SLF,
    "u\n0 1 a 1,2.5,3_4\n0 1 b\n1 0.5,0,7\n\n",
    "N=3 L=3\nJ=0 S=0 E=1 W=a p=0.25\nJ=1 S=1 E=2 W=b p=0.25\nJ=2 S=0 E=2 W=c p=0.75\n",
)
def lattices(path):
    rescorer = asr.Rescorer([saved("ngram")], nbest=3)
    return [
        lambda: asr.build_sausages(asr.read_lattices(path)).words(),
        lambda: rescorer.rescore_lattices(asr.read_lattices(path)),
        lambda: rescorer.predict(asr.read_lattices(path)),
    ]


@parser(*(lambda _, name=name: (zoo.PRESENT / f"{name}.model").read_bytes() for name in zoo.ZOO))
def model_file(path):
    """With the checksum mended, so that the checks behind it are reached."""
    body = path.read_bytes()[:-8]
    path.write_bytes(body + xxhash.xxh3_64_digest(body))

    def use():
        model = trfkit.load(path)
        for name, (_, ask) in zoo.ZOO.items():
            if type(model) is type(saved(name)):
                with contextlib.suppress(trfkit.TrfkitError):  # The question may be another's.
                    ask(model)

    return [use]
