"""The finding of a classifier. Of two classes, it is about the event, and never about accuracy."""

from shlex import quote

import numpy as np

from tikhon.data.table import label
from tikhon.plain import Columns
from tikhon.report.wording import Finding, less, percent, rough
from tikhon.studies.assessed import Assessment
from tikhon.studies.events import Ranking

_MOST_CLASSES = 12
# If more rows than this are cases, the likeliest can't stand out, and the least likely do.
_MOSTLY = 2 / 3


def of_event(assessment: Assessment, target: str) -> Finding:
    ranking, metrics = assessment.ranking, assessment.metrics
    assert ranking is not None
    cases = f"the cases of {target} = {label(assessment.event)}"
    table = assessment.thresholds()
    saved = table["threshold"] == ranking.threshold
    if ranking.costs is None:
        # About as many rows as there are events, and enough to be worth acting on.
        gaps = np.abs(table["flagged"] - np.clip(ranking.rate, 0.1, 0.5))
        row = _row(table, np.argmin(gaps + (table["flagged"] == 0)))
        headline = (
            f"The {percent(row['flagged'])} of rows rated likeliest hold "
            f"{percent(row['recall'])} of {cases}."
        )
        sentences = [_among_flagged(row, ranking), *_as_saved(assessment, table, row)]
        if ranking.rate > _MOSTLY:
            headline = (
                _of_least_likely(ranking, f"{target} = {label(assessment.event)}") or headline
            )
    else:
        row = _row(table, saved.argmax())
        headline = (
            f"Flagging {percent(row['flagged'])} of rows catches {percent(row['recall'])} of "
            f"{cases}, and costs {less(metrics['cost'], metrics['baseline_cost'])} than the best "
            "rule that ignores the columns."
        )
        sentences = [_among_flagged(row, ranking), _of_costs(assessment, ranking)]
    chances = assessment.loss.has_mean
    cuts = [
        _threshold(cut, chances) + "*" * own
        for cut, own in zip(table["threshold"], saved.tolist(), strict=True)
    ]
    shown = {
        f"{'chance' if chances else 'margin'} above": cuts,
        "rows flagged": list(map(percent, table["flagged"])),
        "precision": list(map(percent, table["precision"])),
        "recall": list(map(percent, table["recall"])),
        "lift": ["" if np.isnan(lift) else f"{lift:.1f}" for lift in table["lift"]],
    }
    shown |= {"cost": list(map(rough, table["cost"]))} if "cost" in table else {}
    note = (
        "* marks the threshold that tikhon predict uses. Precision is the share of flagged rows "
        "that are cases, recall the share of cases that are flagged, and lift is precision over "
        f"the base rate of {percent(ranking.rate)}."
    )
    title = f"Flagging held-out rows as {label(assessment.event)}"
    return Finding(headline, list(filter(None, sentences)), title, shown, note)


def _of_least_likely(ranking: Ranking, outcome: str) -> str | None:
    row = _row(ranking.at(ranking.flagging(min(ranking.rate, 0.9))), np.intp(0))
    if not row["flagged"]:
        return None
    rest = 1 - row["flagged"]
    rate = ranking.rate * (1 - row["recall"]) / rest
    return (
        f"Of the {percent(rest)} of rows rated least likely, {percent(rate)} are cases of "
        f"{outcome}, against {percent(ranking.rate)} of all rows."
    )


def _row(table: Columns, number: np.intp) -> dict[str, float]:
    return {heading: float(values[number]) for heading, values in table.items()}


def _threshold(cut: float, chances: bool) -> str:
    return f"{100 * cut:.{3 + (cut > 0.99)}g}%" if chances else f"{cut:g}"


def _among_flagged(row: dict[str, float], ranking: Ranking) -> str:
    if not row["flagged"]:
        return ""
    only = "only " * (row["lift"] < 1.25)
    return (
        f"Of those rows, {percent(row['precision'])} are cases, against {percent(ranking.rate)} of "
        f"all rows: {only}{row['lift']:.1f} times the rate."
    )


def _as_saved(assessment: Assessment, table: Columns, row: dict[str, float]) -> list[str]:
    """What ``predict`` does without costs, and what to type if that catches few."""
    recall, cut = assessment.metrics["recall"], row["threshold"]
    sentence = (
        "The saved model takes a miss to cost as much as a false alarm, so tikhon predict catches "
        f"{percent(recall) if recall else 'none'} of the cases."
    )
    if recall >= row["recall"] - 0.05:
        return [sentence]
    if assessment.loss.has_mean and cut > 0:
        cost, effect = (1 - cut) / cut, f"flags the rows above about {percent(cut)}"
    else:
        assert assessment.ranking is not None
        cost, effect = 1 / assessment.ranking.rate - 1, "weighs both classes alike"
    option = quote(f"{label(assessment.event)}={float(f'{cost:.2g}'):g}")
    return [f"{sentence} If a miss costs more, say so: fitting with --costs {option} {effect}."]


def _of_costs(assessment: Assessment, ranking: Ranking) -> str:
    assert ranking.costs is not None
    (alarm, miss), metrics = ranking.costs, assessment.metrics
    rule = "every row" if miss * ranking.rate > alarm * (1 - ranking.rate) else "none"
    return (
        f"With a miss costing {miss:g} and a false alarm {alarm:g}, tikhon predict costs "
        f"{rough(metrics['cost'])} a row. Flagging {rule} costs {rough(metrics['baseline_cost'])}."
    )


def of_classes(assessment: Assessment, target: str) -> Finding:
    """For more than two. Each has its own precision and recall, which accuracy would hide."""
    held, metrics, classes = assessment.held_out, assessment.metrics, assessment.classes
    assert classes is not None
    codes, decided = held.y.astype(np.intp), assessment.decided(held.model)
    shares = held.weights / held.weights.sum()
    actual, said, caught = (
        np.bincount(which, shares * counted, len(classes))
        for which, counted in ((codes, 1), (decided, 1), (codes, codes == decided))
    )
    wrong, guessed = 1 - metrics["accuracy"], 1 - actual.max()
    headline = (
        f"The model gets {target} wrong in {percent(wrong)} of rows, {less(wrong, guessed)} than "
        f"guessing the commonest class ({percent(guessed)})."
    )
    if "cost" in metrics:
        headline = (
            f"Predictions of {target} cost {rough(metrics['cost'])} a row, "
            f"{less(metrics['cost'], metrics['baseline_cost'])} than always predicting the "
            f"cheapest class ({rough(metrics['baseline_cost'])})."
        )
    shown = np.argsort(-actual, kind="stable")[:_MOST_CLASSES]
    with np.errstate(invalid="ignore"):
        table = {
            "class": [str(label(name)) for name in classes[shown].tolist()],
            "share of rows": list(map(percent, actual[shown])),
            "precision": list(map(percent, (caught / said)[shown])),
            "recall": list(map(percent, (caught / actual)[shown])),
        }
    note = (
        "Precision is how often a prediction of the class is right, and recall the share of its "
        "rows that are found."
    )
    if len(shown) < len(classes):
        note += f" These are the {len(shown)} commonest of {len(classes):,} classes."
    return Finding(headline, [], "Held-out rows by class", table, note)
