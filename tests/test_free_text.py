"""Columns of free text, from the hashes up to the command line."""

import uuid
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import Ridge
from typer.testing import CliRunner

import tikhon as tk
from tikhon.cli.commands import app
from tikhon.contracts.path import FamilyWithLoss
from tikhon.data.survival import survival_target
from tikhon.data.table import as_table
from tikhon.data.words import BUCKETS, are_phrases, bags_of_words
from tikhon.fitting import Dataset, Recipe
from tikhon.numerics.sparse_ridge import SparseRidge

pytestmark = pytest.mark.filterwarnings("ignore::tikhon.DataWarning")

LATIN = [f"w{k}" for k in range(150)]
CHINESE = [chr(0x4E00 + 2 * k) + chr(0x4E01 + 2 * k) for k in range(150)]
THAI = ["".join(chr(0x0E01 + k * m % 43 + k // 43) for m in (1, 7, 11)) for k in range(150)]
HINDI = ["क" + chr(0x0915 + k % 30) + chr(0x093E + k // 30) for k in range(150)]


def reviews(rows, seed=0, words=LATIN, space=" "):
    """Texts, and the sum of their words' effects, of about unit variance."""
    drawn = np.random.default_rng(seed).integers(len(words), size=(rows, 8))
    effects = np.random.default_rng(99).normal(size=len(words)) / np.sqrt(8)
    texts = [space.join(words[k] for k in row) for row in drawn]
    return pd.DataFrame({"review": texts}), effects[drawn].sum(axis=1)


def noise(rows, seed=0):
    return np.random.default_rng(seed + 1000).normal(size=rows)


@dataclass(frozen=True, eq=False)
class Reader(FamilyWithLoss):
    name = "reading"
    reads_text = takes_survival = True


def prepared(x, y, loss=None, classify=False, **roles):
    return Recipe(Reader(loss), classify).prepare(Dataset(as_table(x), y, **roles))


def regressor():
    return tk.Regressor(models=["ridge"])


def terms(texts):
    found = []
    for bags in bags_of_words(texts):
        found += [
            dict(zip(bags.buckets[bags.texts == k], bags.counts[bags.texts == k], strict=True))
            for k in range(bags.size)
        ]
    return found


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.text(max_size=20), max_size=5))
def test_a_text_has_the_same_terms_among_any_others(texts):
    assert terms(texts) == [terms([text])[0] for text in texts]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["a", "ab", "ba", "é1", "да", "!"]), max_size=12))
def test_terms_are_the_words_their_pairs_and_the_length(words):
    [found] = terms([" ".join(words)])
    counts = [count for bucket, count in found.items() if bucket < BUCKETS // 2]
    assert sorted(counts) == pytest.approx(sorted(1 + np.log([1, *Counter(words).values()])))
    assert len(found) - len(counts) == len(set(zip(words, words[1:], strict=False)))  # noqa: RUF007


def test_spelling_and_blocks_do_not_change_terms():
    same = "Café  GOOD!", "cafe\u0301\ngood !", "café \uff47ood!"
    first, *others = terms([same[0], "long " * 60_000, *same[1:], "\ud800"])
    assert first == others[1] == others[2]


def test_ridge_matches_a_dense_solver():
    rng = np.random.default_rng(0)
    x = sparse.random_array((80, 30), density=0.2, format="csr", rng=rng)
    y, weights = rng.normal(size=(80, 2)), rng.integers(3, size=80) * 1.0
    penalties = np.append(np.full(25, 0.5), np.full(5, np.inf))
    coef = SparseRidge(x, y).solve(weights, penalties, np.ones((30, 2)), tolerance=1e-12)
    expected = Ridge(0.5).fit(x.toarray()[:, :25], y, weights).coef_.T
    assert coef[:25] == pytest.approx(expected, abs=1e-4)
    assert not coef[25:].any()


def test_risk_and_intervals_hold_on_new_rows():
    (x, effect), (new, new_effect) = reviews(800), reviews(3000, 1)
    model, truth = regressor().fit(x, effect + noise(800) / 2), new_effect + noise(3000, 1) / 2
    error = np.mean((model.predict(new) - truth) ** 2)
    assert error < 0.45 * truth.var()
    assert model.risk_ == pytest.approx(error, rel=0.2)
    lower, upper = model.predict_interval(new, level=0.9)
    assert np.mean((lower < truth) & (truth < upper)) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize(("words", "space"), [(CHINESE, ""), (THAI, ""), (HINDI, " ")])
def test_other_scripts(words, space):
    x, effect = reviews(600, 0, words, space)
    assert np.corrcoef(prepared(x, effect).sample.x[:, 0], effect)[0, 1] > 0.8


@pytest.mark.parametrize(
    "loss", ["poisson", "gamma", "tweedie", "negative-binomial", "huber", "quantile", "cox"]
)
@pytest.mark.parametrize("with_offset", [False, True])
def test_every_loss_scores_the_words_and_not_the_offset(loss, with_offset):
    (x, effect), rng = reviews(800), np.random.default_rng(0)
    offset = with_offset * 1.0 * x.review.str.count("w2").to_numpy()
    mean = np.exp(effect / 2 + offset + 1)
    y = {
        "gamma": rng.gamma(5, mean / 5),
        "huber": effect + offset + rng.standard_cauchy(800) / 5,
        "quantile": effect + offset + rng.standard_cauchy(800) / 5,
        "cox": survival_target(rng.exponential(np.exp(-effect - offset)), rng.random(800) < 0.8),
    }.get(loss, rng.poisson(mean))
    score = prepared(x, y, loss, offset=offset if with_offset else None).sample.x[:, 0]
    assert np.corrcoef(score, effect)[0, 1] > 0.6


@pytest.mark.parametrize(("classes", "scores"), [(2, 1), (4, 4), (40, 32)])
def test_classes_get_a_score_each_up_to_a_limit(classes, scores):
    x, y = reviews(400)[0], np.arange(400) % classes
    found = prepared(x.add([f" c{k}" for k in y], axis=0), y, classify=True)
    assert found.sample.x.shape == (400, scores)
    assert found.encoder.kinds == {"review": "text"}


def test_no_rows_score_depends_on_its_own_target():
    x, y = reviews(300)
    x.loc[1, "review"], moved = x.review[0], y.copy()
    moved[1], y[1] = -1.5, 1.5
    before, after = (prepared(x, one).sample.x[:, 0] for one in (y, moved))
    # Only the target's scale and the penalty are shared.
    changes = np.abs(after - before)
    assert changes[:2].max() < changes.max() / 10


def test_words_that_only_name_a_group_or_a_period_are_no_signal():
    x, groups = reviews(600)[0], np.arange(600) // 10
    x = x.add([f" g{k} h{k}" for k in groups], axis=0).assign(size=noise(600, 1))
    y = noise(60)[groups] + noise(600, 2) / 3
    assert prepared(x, y).encoder.texts
    assert not prepared(x, y, groups=groups).encoder.texts
    assert not prepared(x, y, time=groups).encoder.texts


def test_repeated_texts_are_no_signal():
    x, y = reviews(600)[0], noise(600)
    rows = np.append(np.arange(600), np.arange(150))
    assert not prepared(x.iloc[rows].assign(size=noise(750, 1)), y[rows]).encoder.texts
    pasted = prepared(pd.concat([x, x]), np.tile(y, 2))
    assert len(pasted.sample) == 600
    assert not pasted.sample.x.any()


def test_texts_that_a_join_repeated_are_held_out_together():
    (x, effect), rows = reviews(1400), np.repeat(np.arange(400), 3)
    x, y = x.assign(size=0.0), effect + noise(1400) / 2
    model = regressor().fit(x.iloc[rows].assign(size=noise(1200, 1)), y[rows])
    error = np.mean((model.predict(x[400:]) - y[400:]) ** 2)
    assert error < 0.6 * y.var()
    assert model.risk_ == pytest.approx(error, rel=0.25)


def test_noise_is_ignored_with_a_warning_and_alone_gives_the_constant():
    x, y = reviews(200)[0], noise(200)
    with pytest.warns(tk.DataWarning, match="Ignored 'review': it is free text, and its words"):
        regressor().fit(x.assign(size=noise(200, 1)), y)
    with pytest.warns(tk.DataWarning, match="'review' has no effect"):
        assert regressor().fit(x, y).predict(x) == pytest.approx(y.mean())
    with pytest.warns(tk.DataWarning, match="only the automatic model reads"):
        tk.LinearRegressor().fit(x.assign(size=noise(200, 1)), y)


def test_identifiers_are_not_text():
    for spell in (
        lambda k: str(uuid.UUID(int=k * 7**40)),
        "ORD-2024-{:05}".format,
        "INV {}".format,
        "jo.doe{}@example.com".format,
        "https://example.com/a/{}".format,
    ):
        assert not are_phrases(list(map(spell, range(300))))


def test_names_are_ignored():
    names = [f"{LATIN[k % 20]} {HINDI[k % 149]}" for k in range(400)]
    x = pd.DataFrame({"name": names, "size": noise(400, 1)})
    assert list(prepared(x, x["size"] + noise(400)).encoder.ignored) == ["name"]


def test_weak_words_are_found_beside_a_strong_column_and_a_gross_target():
    (x, effect), size = reviews(800), noise(800)
    y = effect + 8 * size
    y[0] = 1e9
    score = prepared(x.assign(size=size), y).sample.x[:, 0]
    assert np.corrcoef(score, effect)[0, 1] > 0.6


def test_a_category_of_phrases_gains_from_its_words():
    (phrases, effect), rows = reviews(700), np.random.default_rng(0).integers(400, size=1200)
    model = regressor().fit(phrases.iloc[rows], effect[rows] + noise(1200) / 2)
    assert np.mean((model.predict(phrases[400:]) - effect[400:]) ** 2) < 0.5 * effect.var()


@pytest.mark.parametrize("grouped", [False, True])
def test_a_level_has_one_score_which_its_own_targets_did_not_set(grouped):
    (phrases, effect), rows = reviews(400), np.random.default_rng(0).integers(400, size=1200)
    x, y = phrases.iloc[rows].reset_index(drop=True), effect[rows] + noise(1200) / 2
    x.loc[1150:, "review"], own = None, rows == rows[0]
    groups = rows // 2 if grouped else None
    before, after = (prepared(x, np.where(own, value, y), groups=groups) for value in (-1.5, 1.5))
    assert before.encoder.encode(as_table(x)) == pytest.approx(before.sample.x)
    changes = np.abs(after.sample.x - before.sample.x)[:, 1]
    assert changes[own].max() < changes.max() / 10


def test_levels_that_link_all_groups_stay_a_plain_category():
    (phrases, effect), rows = reviews(200), np.random.default_rng(0).integers(200, size=1200)
    found = prepared(phrases.iloc[rows], effect[rows] + noise(1200), groups=np.arange(1200) // 20)
    assert found.encoder.kinds == {"review": "category"}
    assert not found.encoder.texts


def test_every_kind_of_table_and_a_saved_model_agree(tmp_path):
    x, effect = reviews(300)
    x = x.assign(at=[f"{k % 24}:30" for k in range(300)], title=reviews(300, 1)[0].review)
    y = np.digitize(effect + reviews(300, 1)[1], [-0.6, 0.6])
    x.loc[:20, "review"] = None
    model = tk.Classifier(models=["ridge"]).fit(x, y)
    new = pd.DataFrame({"review": [x.review[30], None, " ", "unseen 新", "5"]})
    new = new.assign(at="9:00", title=x.title[0])
    chances = model.predict_proba(new)
    assert (chances[1] == chances[2]).all()
    tk.save(model, path := tmp_path / "model.tikhon")
    assert b"w12" not in path.read_bytes()
    assert (tk.load(path).predict_proba(new) == chances).all()
    records = new.astype(object).where(new.notna(), None).to_dict("records")
    for form in records, pl.DataFrame(records), [*records[:4], records[4] | {"review": 5}]:
        assert model.predict_proba(form) == pytest.approx(chances)
    assert model.predict_proba(new[1:2].assign(review=np.nan)) == pytest.approx(chances[1:2])
    parts = model.contributions(new)
    assert list(parts) == ["review", "at", "title"]
    assert sum(parts.values()) + model.intercept_ == pytest.approx(model.decision_function(new))


def test_the_command_line_predicts_every_sentence(tmp_path):
    x, effect = reviews(200)
    tk.save(fitted := regressor().fit(x, effect), model := tmp_path / "model.tikhon")
    new = pd.DataFrame({"review": [*x.review[:5], "Total", "Note: a total waste, really"]})
    new.to_csv(tmp_path / "new.csv", index=False)
    new.to_parquet(tmp_path / "new.parquet")
    expected = fitted.predict(new)
    for name in "new.csv", "new.parquet":
        command = ["predict", model, tmp_path / name, "--out", out := tmp_path / f"{name}.csv"]
        assert CliRunner().invoke(app, list(map(str, command))).exit_code == 0
        assert pd.read_csv(out).prediction.to_numpy() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("held_out", [5, 1])
def test_scores_keep_to_the_users_own_splits(held_out):
    """Each author has words of their own and a level of their own, which no new author shares."""
    rng, authors = np.random.default_rng(0), np.arange(600) // 10
    texts = [" ".join(f"w{a}x{k}" for k in rng.choice(12, 8)) for a in authors]
    y = rng.normal(size=60)[authors] + 0.2 * rng.normal(size=600)
    frame, rows = pd.DataFrame({"note": texts, "x": rng.normal(size=600)}), np.arange(600)
    pairs = [(rows[authors % 5 != k], rows[authors % 5 == k]) for k in range(held_out)]
    tested = np.concatenate([test for _, test in pairs])
    assert tk.Regressor(["ridge"], risk=pairs).fit(frame, y).risk_ > 0.9 * y[tested].var()
