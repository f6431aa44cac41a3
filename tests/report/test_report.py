from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from plainly import linear_data

import tikhon as tk
from tikhon.auto.model import Blend
from tikhon.catalog import MODELS
from tikhon.data.table import as_table
from tikhon.fitting import Dataset, Recipe
from tikhon.report.drivers import coefficient_listing
from tikhon.report.page import render
from tikhon.studies.assessment import assess_recipe
from tikhon.summary import show

X, Y = linear_data(80, 3)


class Page(HTMLParser):
    """A page as a browser reads it: its elements, and its text in and outside the charts."""

    def __init__(self, html):
        super().__init__()
        self.size, self.tags, self.attributes = len(html), set(), []
        self.text, self.labels, self.in_chart = "", [], False
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes
        self.in_chart |= tag == "svg"

    def handle_endtag(self, tag):
        self.in_chart &= tag != "svg"

    def handle_data(self, data):
        if self.in_chart:
            self.labels.append(data)
        else:
            self.text += data + " "


def parts(x, y, estimator=None, **more):
    recipe, data = (estimator or tk.LinearRegressor()).recipe(), Dataset(as_table(x), y, **more)
    return recipe.fit(data), assess_recipe(recipe, data), data


@pytest.fixture(scope="module")
def messy():
    frame = pd.DataFrame(X, columns=["<script>", "$a^$ & $b", "gaps"])
    frame.loc[:6, "gaps"] = np.nan
    frame["kind"] = np.where(Y > 3, '"><img src=x>', "</svg>")
    frame["id"] = [f"row {k}" for k in range(80)]
    frame["day"] = pd.date_range("2024-03-01", periods=80)
    fitted, assessment, data = parts(frame, Y)
    html = render(fitted, assessment, data, "{{ 7 * 7 }}<i>", "<u>.csv", ["<b>3 rows dropped"])
    return Page(html), fitted, assessment


def test_users_text_is_only_text(messy):
    page = messy[0]
    assert not page.tags & {"script", "img", "i", "u", "b"}
    for text in ("<script>", "$a^$ & $b", '"><img src=x>', "</svg>", "{{ 7 * 7 }}<i>"):
        assert text in page.text
        assert text in page.labels
    assert "<b>3 rows dropped" in page.text


def test_it_loads_nothing_and_its_references_hold(messy):
    attributes = messy[0].attributes
    ids = [value for name, value in attributes if name == "id"]
    links = [value for name, value in attributes if name.endswith(("href", "src"))]
    assert len(ids) == len(set(ids))
    assert links
    assert all(link.startswith("data:") or link[1:] in ids for link in links)
    assert not pyplot.get_fignums()


def test_the_finding_comes_first_then_drivers_then_trust_then_method(messy):
    page, fitted, assessment = messy
    order = ["to be missed by about", "What drives it"]
    order += [assessment.verdict(), "Held-out residuals", show(assessment.risk)]
    order += ["How the model was chosen", "What was done to each column"]
    places = [page.text.index(text) for text in order]
    assert places == sorted(places)
    assert show(fitted.choice.risk) not in page.text[: places[5]]


def test_it_tells_what_was_done_to_each_column(messy):
    for text in ("7 missing cells filled", "an identifier", "2024-03-01 to 2024-05-19", "2 levels"):
        assert text in messy[0].text


def test_noise_is_called_noise():
    page = Page(render(*parts(X[:, :1], np.random.default_rng(5).normal(size=80)), "luck"))
    assert "no evidence that this model can predict luck" in page.text


def test_a_models_leaderboard_warnings_and_ranking_are_shown():
    fitted, assessment, data = parts(X, Y)
    choice = replace(
        fitted.choice,
        attributes={},
        tables={"Leaderboard": {"model": ["ridge", "kernel"], "risk": np.array([7.654, np.nan])}},
        notes=("x2 may be a leak.",),
        importance={"x2": 1.0},
    )
    fitted = replace(fitted, model=Blend(np.zeros(()), ()), inference=None)
    page = Page(render(replace(fitted, choice=choice), assessment, data, "y"))
    order = ["may be a leak", "Leaderboard", "7.654", "How the model was chosen"]
    assert sorted(order, key=page.text.index) == order
    assert "x2" in page.labels
    assert "x0" not in page.labels
    assert "depend most on  x2" in page.text


@pytest.mark.parametrize("shape", [(40, 20_000), (200_000, 2)])
def test_it_stays_small(shape):
    assert Page(render(*parts(*linear_data(*shape)), "y")).size < 500_000


def test_rows_of_zero_weight_are_not_drawn():
    x, y = X[:, :1].copy(), Y.copy()
    x[0], y[0] = np.inf, 1e6
    weighted = render(*parts(x, y, weights=np.arange(80) > 0), "y")
    assert weighted == render(*parts(x[1:], y[1:]), "y")


@pytest.mark.parametrize("name", MODELS)
def test_every_family(name):
    family = MODELS[name].family()
    x = X[:, :1] if family.one_column or name == "trigonometric" else X
    recipe, data = Recipe(family), Dataset(as_table(x), Y)
    page = Page(render(recipe.fit(data), assess_recipe(recipe, data), data, "y"))
    assert "Risk of the candidates" in page.text or "Leaderboard" in page.text
    assert "could not be drawn" not in page.text
    assert "x0" in page.labels


def test_counts_are_drawn_per_unit_of_exposure():
    offset = np.log(np.arange(80) + 1.0)
    y = np.random.default_rng(0).poisson(np.exp(offset + Y / 9))
    page = Page(
        render(*parts(X[:, :1], y, tk.AdditiveRegressor(loss="poisson"), offset=offset), "n")
    )
    assert "n per unit of exposure" in page.labels


@pytest.mark.parametrize(
    ("estimator", "y", "expected"),
    [
        (tk.AdditiveClassifier(), np.where(Y > 3, "up", "down"), "Calibration"),
        (tk.AdditiveClassifier(), np.digitize(Y, [2, 4]), "Right and wrong classes"),
        (tk.LinearClassifier(1, loss="hinge"), Y > 3, "error rate"),
        (tk.LinearRegressor(), np.column_stack([Y, -Y]), "2 of 2 targets"),
    ],
)
def test_every_kind_of_target(estimator, y, expected):
    assert expected in Page(render(*parts(X[:, :2], y, estimator), "y")).text


def test_the_automatic_model_explains_its_leaderboard_and_claims_no_bands():
    fitted, assessment, data = parts(X, Y, tk.Regressor(["ridge", "additive"]))
    text = Page(render(fitted, assessment, data, "y")).text
    assert "Several kinds of model" in text
    assert "confidence range" not in text


@pytest.mark.parametrize(("shares", "said"), [([0.7, 0.3], "average"), ([0.99, 0.3], "to 1.29")])
def test_shares_are_an_average_only_if_they_add_up_to_one(shares, said):
    fitted, assessment, data = parts(X[:, :1], Y)
    board = {"Leaderboard": {"model": ["ridge", "kernel"], "share": np.array(shares)}}
    fitted = replace(fitted, choice=replace(fitted.choice, tables=board))
    text = Page(render(fitted, assessment, data, "y")).text
    assert said in text[text.index("Leaderboard") :]
    assert ("weighted average" in text) == (sum(shares) == 1)


def test_coefficients_are_told_for_the_event_and_for_a_round_step():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"debt": rng.uniform(0, 3000, 300), "job": rng.choice(["a", "a", "b"], 300)}
    )
    y = np.where(rng.logistic(size=300) < frame.debt / 1000 - 3, "bad", "good")
    model = tk.LinearClassifier(0).fit(frame, y)
    rows = coefficient_listing(model.fitted_, "loan").rows
    assert [row[0] for row in rows] == ["debt + 1,000", "job: b vs a"]
    debt = model.coefficients().to_frame().set_index("term").loc["debt"]
    ratio, low, high = (f"{np.exp(-1000 * debt[k]):.2f}" for k in ("estimate", "upper", "lower"))
    assert rows[0][1:] == [ratio, f"{low} to {high}"]


def test_a_true_or_false_column_is_drawn_as_two_points():
    x = np.column_stack([X, np.median(Y) < Y])
    fitted, assessment, data = parts(x, Y)
    assert "1 (true)" in Page(render(fitted, assessment, data, "y")).labels


def test_a_class_that_is_named_in_a_command_is_only_text():
    y = np.where(np.quantile(Y, 0.9) < Y, "<i>", "fine")
    page = Page(render(*parts(X[:, :1] + X[:, 1:2], y, tk.LinearClassifier(0.1)), "y"))
    assert "y = <i>" in page.text
    assert "i" not in page.tags
