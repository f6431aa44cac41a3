"""The automatic model's members for rows that are later than its training rows."""

from dataclasses import replace

import numpy as np

from tikhon.auto.candidates import Demands
from tikhon.auto.kernels import PatchKernel
from tikhon.auto.model import Blend, Member
from tikhon.auto.shared_widths import OneFitPath
from tikhon.auto.transform import Inputs
from tikhon.auto.views import View, Views
from tikhon.contracts import Baseline, Detrended, grid
from tikhon.data.sample import Sample
from tikhon.families.additive.family import Additive
from tikhon.families.kernel.widths import Widths
from tikhon.kernels import Laplace
from tikhon.plain import IntArray

_LEAST_KERNEL_ROWS, _REFITTED_ROWS = 200, 1500


def auto_baselines(
    sample: Sample, clock: int, series: list[int], demands: Demands
) -> list[Baseline]:
    """Curves level off where columns drift beyond their range, lines go on, and time alone
    does not depend on them."""
    views, layout = Views(sample), sample.layout
    others = sorted(set(range(layout.width)).difference([clock, *series]))
    numeric = [j for j in others if j not in layout.categories and j not in layout.flags]
    bounded = _fixed(replace(views.plain.inputs, levels={}, calendar=()), [clock], -np.inf, np.inf)
    found = [
        additive := _additive(
            "additive", Additive(monotone=demands.signs), View(bounded, sample), clock
        )
    ]
    if demands.signs:
        return found
    if numeric:
        straight = Additive(effects=dict.fromkeys(numeric, "linear"))
        found.append(_additive("linear", straight, View(bounded, sample), clock))
    if others:
        alone = View(_fixed(bounded, others, 0, 0), sample)
        found.append(_additive("time alone", Additive(), alone, clock))
    if others and demands.allows("kernel", sample) and len(sample) >= _LEAST_KERNEL_ROWS:
        timeless = View(_fixed(views.ranked.inputs, [clock], 0, 0), sample)
        found.append(_kernel(additive, timeless, clock))
    return found


def _fixed(inputs: Inputs, columns: list[int], low: float, high: float) -> Inputs:
    lowest, highest = inputs.lowest.copy(), inputs.highest.copy()
    lowest[columns], highest[columns] = low, high
    return replace(inputs, lowest=lowest, highest=highest)


def _additive(name: str, family: Additive, view: View, clock: int) -> Baseline:
    [inner], outputs = family.baselines(view.sample, clock, []), view.original.loss.outputs
    # The kernel builds on each fit, right after it is made.
    last: dict[int, Detrended] = {}

    def fit(rows: IntArray) -> Detrended:
        if len(rows) not in last:
            model, links = inner.fit(rows)
            blend = Blend(
                np.zeros(outputs if outputs > 1 else ()), (Member(1, view.inputs, model),)
            )
            last.clear()
            last[len(rows)] = Detrended(blend, links)
        return last[len(rows)]

    return Baseline(name, fit)


def _kernel(additive: Baseline, view: View, clock: int) -> Baseline:
    """A correction to the additive baseline, for what columns and cycles do together.

    Refits keep the widths of the first, which has the fewest rows.
    """
    time, widths = np.unique(view.original.x[:, clock], return_inverse=True)[1], list[Widths]()

    def fit(rows: IntArray) -> Detrended:
        (base, links), final = additive.fit(rows), len(rows) == len(time)
        assert isinstance(base, Blend)
        some = np.random.default_rng(0).permutation(len(rows))[: None if final else _REFITTED_ROWS]
        family = PatchKernel(Laplace(city_block=True), base=links[some])
        path = OneFitPath(family, replace(view.sample, time=time).take(rows[some]))
        if widths and not final:
            path.widths = widths[0]
        widths.append(path.widths)
        correction = Member(1.0, view.inputs, path.model(grid(fit=0.0)[0]))
        return Detrended(replace(base, members=(*base.members, correction)), links)

    return Baseline("kernel on residuals", fit, dear=True)
