"""Score every estimator in every situation. The exit status is 1 if any cell fails.

Columns:
  covers  the share of fresh rows inside their 90% prediction intervals
  part    the same in the worst part of the rows, each part averaged over seeds first
  width   the intervals' mean width over that of the true quantiles
  risk    mean risk_ over the mean true risk
  worst   the worst seed's true error over that of the training mean or base rate
  band    the share of the truth inside 95% bands; the worst, where effects have their own
  s       processor seconds
"""

import argparse
import os
import sys
from pathlib import Path


def names_from(table):
    def names(text):
        chosen = text.split(",")
        if unknown := [name for name in chosen if name not in table]:
            raise argparse.ArgumentTypeError(f"no {unknown[0]!r}. Choose from {', '.join(table)}.")
        return chosen

    return names


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("give at least 1.")
    return int(text)


def main():
    # Set before NumPy loads. The workers inherit both the limits and the path.
    for library in "OMP", "OPENBLAS", "MKL":
        os.environ[f"{library}_NUM_THREADS"] = "1"
    sys.path[0] = str(Path(__file__).resolve().parents[2])
    from joblib import Parallel, delayed

    from benchmarks.calibration.scoring import EVERY_SITUATION, HEADING, MODELS, grid, score

    parser = argparse.ArgumentParser(
        prog="python benchmarks/calibration",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--seeds", type=positive, default=20)
    parser.add_argument("--jobs", type=positive, default=1)
    parser.add_argument("--models", type=names_from(MODELS), default=MODELS, metavar="A,B")
    parser.add_argument(
        "--situations", type=names_from(EVERY_SITUATION), default=EVERY_SITUATION, metavar="C,D"
    )
    parser.add_argument("--failures", action="store_true", help="print only the cells that fail")
    options = parser.parse_args()
    if not (pairs := grid(options.situations, options.models)):
        parser.error("none of these situations has a target that suits one of these models.")

    print(HEADING, flush=True)
    failed, seconds = 0, 0.0
    run = Parallel(options.jobs, return_as="generator", batch_size=1)
    for cell in run(delayed(score)(*pair, options.seeds) for pair in pairs):
        failed += bool(cell.failures())
        seconds += cell.seconds
        if cell.failures() or not options.failures:
            print(cell, flush=True)
    print(f"{failed} of {len(pairs)} cells fail. {seconds / options.seeds:.1f} s a seed.")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
