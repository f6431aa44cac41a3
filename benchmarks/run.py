"""Run workloads beside their peers: python benchmarks/run.py [NAME ...]"""

import argparse
import importlib
import re
import sys
from pathlib import Path

from harness import WORKLOADS, clock, peak_megabytes

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "benchmarks.md"
HEADING = (
    "| Name | Workload | tikhon | Peak memory | Peers | Ratio | Goal | Answers |\n"
    "|---|---|---|---|---|---|---|---|"
)


def duration(seconds):
    return f"{seconds * 1000:.3g} ms" if seconds < 0.1 else f"{seconds:.3g} s"


def row(name, with_peers):
    """A line of the table, and whether our answer is as good as the fastest peer's."""
    load = WORKLOADS[name]
    race = load.build()
    ours = clock(race.ours, budget=1e-9)
    # The first run only warms up, unless it was so long that warming up is nothing to it.
    ours = ours if ours.seconds > 30 else clock(race.ours)
    cells = [name, load.title, duration(ours.seconds), f"{peak_megabytes(race.ours):,.0f} MB"]
    peers = {peer: run() for peer, run in race.peers.items()} if with_peers else {}
    if not peers:
        return [*cells, "", "", "", f"{race.measure} {ours.answer:.6g}"], True
    ranked = sorted(peers.items(), key=lambda item: item[1].seconds)
    best = ranked[0][1]
    ratio = best.seconds / ours.seconds
    agrees = ours.answer <= best.answer + race.tolerance * abs(best.answer)
    return [
        *cells,
        ", ".join(f"{peer} {duration(timed.seconds)}" for peer, timed in ranked),
        f"{ratio:.0f}x" if ratio >= 100 else f"{ratio:.3g}x",
        "" if load.goal is None else f"{load.goal:.3g}x" + " **missed**" * (ratio < load.goal),
        f"{race.measure} {ours.answer:.5g}, {best.answer:.5g}" + " **worse**" * (not agrees),
    ], agrees


def main():
    for module in sorted(HERE.glob("workloads/*.py")):
        importlib.import_module(f"workloads.{module.stem}")
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Workloads: " + ", ".join(WORKLOADS)
    )
    parser.add_argument("names", nargs="*", help="the workloads to run (default: all)")
    parser.add_argument("--alone", action="store_true", help="time tikhon without its peers")
    parser.add_argument("--write", action="store_true", help=f"update those rows of {PAGE.name}")
    options = parser.parse_args()
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}. {parser.epilog}")
    print(HEADING)
    all_agree = True
    for name in options.names or WORKLOADS:
        cells, agrees = row(name, not options.alone)
        all_agree &= agrees
        print(line := f"| {' | '.join(cells)} |", flush=True)
        if options.write:
            write(name, without_goal(line))
    sys.exit(0 if all_agree else 1)


def without_goal(line):
    """The page gives what was measured, and leaves the goals to this script."""
    *first, _, answers, end = line.split("|")
    return "|".join([*first, answers, end])


def write(name, line):
    before, table, after = re.split(r"<!-- /?workloads -->", PAGE.read_text())
    lines = {old.split(" | ")[0][2:]: old for old in table.strip().splitlines()[2:]} | {name: line}
    heading = map(without_goal, HEADING.splitlines())
    table = "\n".join([*heading, *(lines[known] for known in WORKLOADS if known in lines)])
    PAGE.write_text(f"{before}<!-- workloads -->\n{table}\n<!-- /workloads -->{after}")


if __name__ == "__main__":
    main()
