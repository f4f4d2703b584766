"""Compact TRFs, and scoring a word or a sentence at a time."""

import math
import pickle
from dataclasses import replace

import numpy as np
import pytest

import trfkit
from tests.released import zoo
from trfkit._lm.corpus import Corpus
from trfkit._native import trf as native
from trfkit._trf import settings
from trfkit._trf.field import sentence_sums
from trfkit._trf.unnormalized import normalizers
from trfkit._trf.unnormalized.compact_table import Packer
from trfkit._trf.unnormalized.compacting import CorrectedField
from trfkit._trf.unnormalized.fitted import MORE_LENGTHS, LongLines, buckets_of
from trfkit._trf.unnormalized.self_normalization import _recited
from trfkit.compat import kenlm


def sums(toy, table):
    field = toy.run.field
    scorer = native.TableKernels(
        field.layout.native, [p.native for p in field.word_potentials], table
    )
    words = sentence_sums(scorer.score(field.layout.stream(toy.all)), toy.all)
    return words + field.sentence_terms(toy.all)


def packed(toy, **changes):
    packer = Packer(toy.run.field)
    plan = [choice._replace(**changes) for choice in packer._plan(1e-18)]
    return packer.build(plan, np.random.default_rng(0))


@pytest.mark.parametrize("listed", [0, 4])
def test_with_enough_bits_every_sentence_keeps_its_weight(toy, width, listed, monkeypatch):
    monkeypatch.setattr(settings, "LISTED_CELLS", listed)
    table = packed(toy, bits=25, level_count=256)
    assert sums(toy, table) == pytest.approx(toy.log_weights(), abs=1e-4)


def test_the_normaliser_is_that_of_what_the_table_confuses(toy, monkeypatch):
    monkeypatch.setattr(settings, "LISTED_CELLS", 0)
    field, table = toy.run.field, packed(toy, bits=2, level_count=2)
    table["levels"][table["patterns"][-1, -7] :] += 0.4  # So that the two fields differ widely.
    log_z = np.log(np.bincount(toy.all.lengths, np.exp(sums(toy, table))))
    assert np.abs(log_z - toy.log_z()).max() > 0.3
    parts = field.tree, field.weights, field.proposal, field.potentials
    corrected = CorrectedField(*parts, compact=table, buckets=buckets_of(field))
    assert corrected.log_weights(toy.all) == pytest.approx(sums(toy, table), abs=1e-4)
    rows = np.random.default_rng(0).integers(4, size=(9, 12), dtype=np.int32)
    for size in range(13):  # As particles ask, and then afresh.
        some = Corpus.from_rows(rows[::-1, :size].copy())
        fresh = replace(corrected).sentence_terms(some)
        assert corrected.sentence_terms(some) == pytest.approx(fresh, abs=1e-5)
    found = normalizers.by_smc(replace(toy.run, field=corrected), 20_000)
    assert found.log_z == pytest.approx(log_z, abs=0.05)


def test_a_score_does_not_depend_on_where_a_text_is_cut(toy, width):
    field = toy.run.field
    others = [each.native for each in field.word_potentials]
    stream = field.layout.stream(toy.all)
    for arrays in (packed(toy), {"buckets": buckets_of(field)}):
        table = native.TableKernels(field.layout.native, others, arrays)
        whole = table.score(stream)
        for start in np.flatnonzero(stream == field.layout.end)[700:1300:97]:
            assert table.score(stream[start:][:8]).tolist() == whole[start:][:7].tolist()
        many = np.append(stream[0], np.tile(stream[1:], 20))  # Past the longest block.
        assert (table.score(many) == np.tile(whole, 20)).all()


def test_a_table_that_would_mislead_the_kernel_is_refused(blank_toy, monkeypatch):
    monkeypatch.setattr(settings, "LISTED_CELLS", 0)
    toy = blank_toy(["w[1:3]"], False)
    toy.run.field.weights[:] = 0.5
    table = packed(toy)
    for row, column in [
        (0, -6),
        (0, 3),
        *((-1, column) for column in (1, 2, 3, -7, -5, -3, -2, -1)),
    ]:
        for value in (-2, 1 << 20):
            patterns = table["patterns"].copy()
            patterns[row, column] = value
            with pytest.raises(trfkit.InputError):
                sums(toy, table | {"patterns": patterns})


@pytest.fixture(scope="module")
def files(stories, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compact")
    (folder / "features").write_text(
        "w[1:3]\nc[1:3]\nw[1]-[1]w[1]\nw[1]-[4:5]w[1]\n"
        "vectors rank=16 reach=4\nrepetition\ntopic rank=16\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(settings, "PARTICLES", 5000)
        model = trfkit.TRFLanguageModel(folder / "features", classes=12, max_iterations=20)
        model.fit(stories["train"], stories["valid"]).save(folder / "full")
        model.compact(valid=stories["valid"]).save(folder / "compact")
    parts = [model, trfkit.NgramLanguageModel(3, vocab_size=50).fit(stories["train"])]
    trfkit.InterpolatedLanguageModel(parts, weights=[1, 1]).fit().save(folder / "mixed")
    return folder


def test_a_compact_model(files, stories):
    full, small = (trfkit.load(files / name) for name in ("full", "compact"))
    assert (files / "compact").stat().st_size < (files / "full").stat().st_size / 4
    wanted, valid = full.perplexity(stories["test"]), stories["valid"]
    assert small.perplexity(stories["test"]) == pytest.approx(wanted, rel=0.05)
    assert small.check_["outcome"] != "failed"
    cost = trfkit.describe(small)["perplexity_cost"]
    assert cost == pytest.approx(small.perplexity(valid) / full.perplexity(valid) - 1, abs=1e-4)
    assert pickle.loads(pickle.dumps(small)).score("the boat") == small.score("the boat")
    # Sentences of one word can be listed, and share just what their length has.
    total = np.exp(small.score_batch(small.vocabulary_)).sum()
    assert total == pytest.approx(
        small._fitted.lengths.shares[1], rel=1e-4
    )  # Products are in 16 bits.


def switching_letters(rng, count, length):
    """Lines of a and b, which switch with a chance of 0.7, and ln of each one's chance."""
    switches = rng.random((count, length)) < np.append(0.5, np.full(length - 1, 0.7))
    chances = np.log(np.where(switches[:, 1:], 0.7, 0.3)).sum(axis=1) + np.log(0.5)
    return np.array(["a", "b"])[switches.cumsum(axis=1) % 2].tolist(), chances


def test_a_long_line_is_scored_whole_and_its_length_keeps_its_share(tmp_path, monkeypatch):
    monkeypatch.setattr(settings, "PARTICLES", 2000)
    rng = np.random.default_rng(0)
    text = [line for size in range(1, 9) for line in switching_letters(rng, 1000, size)[0]]
    (tmp_path / "features").write_text("w[1:2]")
    model = trfkit.TRFLanguageModel(tmp_path / "features", max_iterations=0).fit(text).compact()
    longest, log_shares = len(model.log_z_) - 1, model._fitted.lengths.log_shares
    for size in (longest + 1, longest + 100, longest + 300):
        lines, chances = switching_letters(rng, 300, size)
        total = np.exp(model.score_batch(lines) - chances - log_shares(np.array(size))).mean()
        assert 0.7 < total < 1.4
    # Wherever a letter is doubled, it costs the same.
    lines = [["a", "b"] * k + ["b"] + ["a", "b"] * (200 - k) for k in range(1, 200)]
    assert np.ptp(model.score_batch(lines)) < 1e-3


def test_a_loop_that_the_particles_missed_cannot_pay_for_the_rest_of_its_line():
    log_z = -0.1 * np.arange(11 + MORE_LENGTHS)
    long_lines = LongLines(log_z[:11], log_z[11:])
    assert long_lines.log_z(np.array([3, 50, 1000])) == pytest.approx([-0.3, -5, -100])
    lines = Corpus.from_lengths(np.zeros(203), [3, 200])
    scores = np.full(lines.tokens, -5.0)
    scores[4 + 10 + 64 :] = 0.4
    assert long_lines.excesses(lines, scores) == pytest.approx([0, 64 * 0.5])


def test_a_text_is_recited_from_its_ngrams(blank_toy):
    tree = blank_toy(["w[1:5]", "vectors rank=16 reach=7"], True, sentences=12).run.field.tree
    [windows] = _recited(tree, np.random.default_rng(0))
    table, end = tree.table(4), tree.layout.end
    ngrams = np.column_stack([table.contexts[table.words >> 32], table.words.astype(np.int32)])
    known = set(map(tuple, ngrams.tolist()))
    assert set(map(tuple, windows[:, 3:].tolist())) == known
    for window in windows.tolist():
        assert all(tuple(window[k : k + 5]) in known or window[k + 1] == end for k in range(3))


@pytest.mark.parametrize("rank", [48, 112])
def test_products_in_16_bits_agree_with_training(blank_toy, width, rank):
    toy, rng = blank_toy(["w[1]", f"vectors rank={rank} reach=4"], True), np.random.default_rng(0)
    arrays = toy.run.field.potentials[0].arrays
    for array in arrays.values():
        array[:] = rng.normal(0, 0.1, array.shape)
    arrays["fence"][:-1] = np.triu(arrays["fence"][:-1])
    assert sums(toy, packed(toy)) == pytest.approx(toy.log_weights(), abs=1e-4)


def test_the_context_bias_of_a_repeated_word_is_kept(stories, tmp_path):
    (tmp_path / "features").write_text("w[1:3]")
    model = trfkit.TRFLanguageModel(tmp_path / "features", max_iterations=0)
    run = model.fit(stories["train"][:200])._run(0)
    field, loop = run.field, model._encode(["the"] * 9)
    features = field.features(loop)[0]
    field.weights[features[field.tree.counts[features] == 0].min()] -= 6
    packer = Packer(field)
    table = packer.build(packer.plan(None), np.random.default_rng(0))
    scores = native.TableKernels(field.layout.native, [], table).score(field.layout.stream(loop))
    assert scores.sum() == pytest.approx(run.log_weights(loop)[0], abs=9)


def test_what_needs_the_full_model_says_so(files, command, tmp_path):
    small, out = files / "compact", ("-o", tmp_path / "out")
    for job in (
        ["sample"],
        ["normalize"],
        ["adapt", "--keep-vocabulary", *out],
        ["prune", "--size", "0.5", *out],
    ):
        assert "the full model" in command("lm", job[0], small, *job[1:], status=2).stderr
    assert command.json("info", small)["compact"]


def test_a_size_is_kept(files, command, tmp_path, monkeypatch):
    monkeypatch.setattr(settings, "PARTICLES", 5000)
    size, out = int(0.85 * (files / "compact").stat().st_size), tmp_path / "out"
    command("lm", "compact", files / "full", "-o", out, "--size", f"{size}B")
    assert 0.9 * size < out.stat().st_size <= size
    failed = command("lm", "compact", files / "full", "-o", out, "--size", "2kB", status=2)
    assert "cannot be that small" in failed.stderr


@pytest.mark.parametrize("name", ["full", "compact", "mixed"])
def test_behind_the_kenlm_interface(files, stories, name):
    model, native_model = kenlm.Model(files / name), trfkit.load(files / name)
    lines = [*stories["test"][:20], "", "zebra", " ".join(stories["test"][:30])]
    wanted = native_model.score_batch(lines)
    assert list(map(native_model.score, lines)) == pytest.approx(wanted, rel=1e-9)
    seen = {}
    for line, score in zip(lines, wanted / math.log(10), strict=True):
        state, steps = kenlm.State(), []
        model.BeginSentenceWrite(state)
        for word in [*line.split(), "</s>"]:
            before, state = state, kenlm.State()
            steps.append(model.BaseScore(before, word, state))
            assert seen.setdefault((before, word), steps[-1]) == steps[-1]
        assert [sum(steps), model.score(line)] == pytest.approx([score] * 2, rel=1e-9)
        assert model.score(line, eos=False) == pytest.approx(sum(steps[:-1]))
        assert math.isfinite(model.score(line, bos=False))
        if name != "mixed":
            words = [part / math.log(10) for _, part in native_model.score_words(line)]
            assert steps == pytest.approx(words, abs=1e-6)
    assert len(seen) < sum(len(line.split()) + 1 for line in lines)  # Some states were equal.


def test_a_vocabulary_from_a_list():
    text, vocab = ["a b c", "b a d a", "a b"] * 3, ["a", "b", "unseen"]
    model = trfkit.TRFLanguageModel(vocab=vocab, max_iterations=0).fit(text)
    assert set(model.vocabulary_) == {*vocab, "<unk>"}
    assert model.score("a b") > model.score("a unseen") > -30


def test_vectors_beside_short_ngrams_compact(tmp_path):
    full = zoo.trf_with(zoo.VECTORS, tmp_path)
    before = full.perplexity(zoo.TEXT)
    assert full.compact().perplexity(zoo.TEXT) == pytest.approx(before, rel=0.1)
