import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot, rc_context
from numpy.testing import assert_allclose
from plainly import linear_data
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import tikhon as tk
from tikhon.contracts import Curve, grid
from tikhon.inference.importance import influence
from tikhon.plots import coefficients, held_out, style
from tikhon.plots.curve import draw_curve

X, Y = linear_data(80, 4)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def drawn(knobs, risk, index=None):
    risk = np.asarray(risk, dtype=float)
    curve = Curve(knobs, risk, risk / 10, risk / 2, risk * np.nan, np.empty((len(risk), 0)))
    figure, (ax,) = style.new_figure()
    draw_curve(ax, curve, risk.argmin(axis=0) if index is None else index)
    figure.canvas.draw()
    return ax


def labelled(ax):
    return {line.get_label(): line.get_xydata() for line in ax.lines}


def titled(figure):
    return {ax.get_title(loc="left"): ax for ax in figure.axes}


def as_svg(figure):
    out = io.StringIO()
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(out, format="svg")
    return out.getvalue()


def test_one_knob_runs_from_simple_to_flexible():
    ax = drawn(grid(alpha=[100, 1, 0.01, 0]), [3, 1, 2, 2.1])
    assert_allclose(labelled(ax)["chosen: 1"], [[1, 1]])
    assert ax.get_xlim()[0] > 100 > 0 > ax.get_xlim()[1]
    assert ax.get_xscale() == "symlog"


def test_huge_and_infinite_risks_leave_the_valley_readable():
    ax = drawn(grid(terms=[1, 2, 3, 4, 5]), [2, 1, 1.5, 1e9, np.inf])
    assert 2 < ax.get_ylim()[1] < 4
    assert labelled(ax)["infinite"][:, 0].tolist() == [5]
    assert drawn(grid(alpha=[1.0]), [np.inf]).texts[0].get_text() == "infinite"


def test_further_knobs_get_a_line_for_each_setting():
    knobs = grid(units=[2, 4], kind=np.array(["a", "b"]), alpha=[10, 1, 0.1])
    risk = 5 - knobs["units"] / 2 + (knobs["kind"] == "a") + np.log10(knobs["alpha"]) ** 2
    lines = labelled(drawn(knobs, risk))
    assert_allclose(lines["units 4, kind b"], [[0.1, 4], [1, 3], [10, 4]])
    assert_allclose(lines["units 2, kind a"][:, 1], [6, 5, 6])


def test_a_text_knob_gets_a_row_for_each_value():
    ax = drawn(grid(model=np.array(["ridge", "kernel", "blend"])), [3, 1, 1.05], index=2)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["ridge", "kernel", "blend"]
    (red,) = (line for line in ax.lines if line.get_color() == style.RED)
    assert_allclose(red.get_xydata(), [[1.05, 2]])


def test_each_target_is_marked_at_its_own_choice():
    ax = drawn(grid(alpha=[10, 1, 0.1]), [[1, 300], [2, 200], [3, 100]])
    assert_allclose([line.get_xydata()[0] for line in ax.lines[1::2]], [[10, 1], [0.1, 1]])


def test_the_fit_and_its_band_are_the_models_own():
    model = tk.LinearRegressor().fit(X[:, :1], Y)
    ax = titled(model.plot(X[:, :1], Y))["The fit"]
    dots, line = ax.lines
    x, fitted = line.get_data()
    assert_allclose(dots.get_xydata(), np.column_stack([X[:, 0], Y]))
    assert_allclose(fitted, model.predict(x[:, None]))
    for band, kind in zip(ax.collections, ("prediction", "confidence"), strict=True):
        heights = band.get_paths()[0].vertices[:, 1]
        lower, upper = model.predict_interval(x[:, None], kind=kind)
        assert_allclose([heights.min(), heights.max()], [lower.min(), upper.max()])


def test_a_profile_averages_over_the_rows():
    frame = pd.DataFrame({"id": [f"r{k}" for k in range(80)], "a": X[:, 0], "b": X[:, 1]})
    frame["kind"] = np.where(np.arange(80) < 30, "few", "most")
    frame.loc[:5, "b"] = np.nan
    model = tk.LinearRegressor().fit(frame, Y + 3 * (frame["kind"] == "few"))
    axes = titled(model.plot(frame[20:]))
    a, fitted = axes["a"].lines[0].get_data()
    assert_allclose(fitted, [model.predict(frame[20:].assign(a=value)).mean() for value in a])
    assert [label.get_text() for label in axes["kind"].get_yticklabels()] == ["few", "most"]


def test_coefficient_paths_pass_through_the_chosen_model():
    model = tk.LinearRegressor().fit(X, Y)
    alpha, effect = titled(model.plot())["Coefficient paths"].lines[0].get_data()
    assert_allclose(effect[alpha == model.alpha_], model.coef_[0] * np.ptp(X[:, 0]))


def test_a_series_path_is_scaled_to_the_chosen_model():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=40)
    model = tk.SeriesRegressor().fit(x, np.sin(6 * x) + rng.normal(0, 0.3, 40))
    (ax,) = style.figure_of([coefficients.paths(model.fitted_)]).axes
    largest = np.abs(model.coef_).max()
    assert np.nanmax(np.abs(model.coef_path_)) > 1000 * largest
    limit = np.abs(ax.get_ylim()).max()
    assert largest < limit < 5 * largest
    assert max(np.sum(np.abs(line.get_ydata()) > limit) for line in ax.lines) == 1


@pytest.mark.parametrize(
    ("always", "names"), [(2, ["x0", "x1", "unsure"]), (30, ["30 columns", "unsure"])]
)
def test_columns_that_are_always_selected_are_shown_beside_the_others(always, names):
    shares = {"unsure": 0.4, "never": 0} | {f"x{j}": 1 for j in range(always)}
    figure = style.figure_of([held_out.of_selection(shares)])
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == names
    assert f"No fit used 1 of the {always + 2} columns." in as_svg(figure)


def test_a_column_of_any_two_values_is_drawn_as_points():
    frame = pd.DataFrame({"a": X[:, 0], "sex": 1.0 + (X[:, 1] > np.median(X[:, 1]))})
    model = tk.LinearRegressor().fit(frame, Y + frame["sex"])
    labels = titled(model.plot(frame))["sex"].get_yticklabels()
    assert [label.get_text() for label in labels] == ["1", "2"]


def test_an_assessment_names_its_target():
    figure = tk.assess(tk.LinearRegressor(), X, pd.Series(Y, name="price")).plot()
    assert figure.axes[0].get_xlabel() == "predicted price"


@pytest.mark.parametrize("model", [tk.LinearRegressor(), tk.KernelRegressor()])
def test_influence_ranks_columns_whatever_their_units(model):
    x = np.random.default_rng(0).uniform(size=(150, 4))
    fitted = model.fit(x * [1e-4, 1e4, 1, 1], x @ [3, 1, 0, 9]).fitted_
    assert np.argsort(-influence(fitted)).tolist() == [3, 0, 1, 2]


def test_dollar_signs_are_text():
    names = ["$a_b_c$", r"$\nonsense$", "_hidden", "<script>"]
    frame, y = pd.DataFrame(X, columns=names), pd.Series(Y, name="$ per $^")
    svg = as_svg(tk.LinearRegressor().fit(frame, y).plot(frame, y))
    for name in [*names[:3], "&lt;script&gt;", y.name]:
        assert f">{name}</text>" in svg
    classes = np.where(Y > 3, "$5^^$", "$_$")
    assert "chance of y = $5^^$<" in as_svg(tk.assess(LogisticRegression(), X, classes).plot())


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (X[:2], Y[:2]),
        (X, np.full(80, 0.1)),
        (np.ones((80, 1)), Y),
        (np.column_stack([np.ones(80), X[:, 0]]), Y),
        (sparse.csr_array(X), Y),
        (X, np.column_stack([Y, -Y])),
        (X[:, :1], Y[:, None]),
        (np.datetime64("2020-01-01") + np.arange(80)[:, None], Y),
    ],
)
@pytest.mark.filterwarnings("error::UserWarning")
def test_odd_tables_are_drawn_without_complaint(x, y):
    for figure in (
        tk.LinearRegressor().fit(x, y).plot(x, y),
        tk.assess(tk.LinearRegressor(), x, y).plot(),
    ):
        figure.canvas.draw()
        assert len(figure.axes) > 1


def test_pyplot_knows_the_figure():
    assert tk.LinearRegressor(1).fit(X[:, :1], Y).plot() is pyplot.gcf()


def test_targets_need_their_rows():
    model = tk.LinearRegressor().fit(X, Y)
    with pytest.raises(tk.InputError, match="needs its rows"):
        model.plot(y=Y)
    with pytest.raises(tk.InputError, match="one value for each"):
        model.plot(X, Y[:5])


def test_an_additive_models_own_effects_are_drawn():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(size=(300, 3)), columns=["a", "w x h", "c"])
    frame["day"] = pd.date_range("2024-01-01", periods=300)
    y = np.sin(6 * frame["a"]) + frame["w x h"] * frame["c"] + np.arange(300) / 300
    model = tk.AdditiveRegressor(effects={("w x h", "c"): "smooth"})
    axes = titled(model.fit(frame, y + 0.1 * rng.normal(size=300)).plot())
    effect = model.fitted_.model.effects()["a"]
    assert_allclose(axes["a"].lines[0].get_data(), [effect["x"], effect["effect"]])
    assert axes["day"].lines[0].get_xdata()[0] == np.datetime64("2024-01-01")
    assert (axes["w x h x c"].get_xlabel(), axes["w x h x c"].get_ylabel()) == ("w x h", "c")
