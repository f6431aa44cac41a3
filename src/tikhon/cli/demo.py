"""``tikhon demo``, on the diabetes study of Efron, Hastie, Johnstone and Tibshirani (2004)."""

from importlib.util import find_spec
from pathlib import Path
from shlex import quote

import numpy as np

from tikhon.cli.fit import Method, fit_source
from tikhon.cli.predict import Request, predict_source
from tikhon.cli.training import Roles
from tikhon.cli.writing import csv_text
from tikhon.io.tables import ReadOptions, open_source

_NAMES = ("age", "sex", "bmi", "pressure", "cholesterol", "ldl", "hdl", "ratio", "ltg", "glucose")
_TARGET = "progression"
_NEW_PATIENTS = 5


def run_demo(out: Path) -> None:
    """Write the data as two CSV files, and show and run the commands that use them."""
    patients, new = out / "patients.csv", out / "new-patients.csv"
    columns = _diabetes()
    out.mkdir(parents=True, exist_ok=True)
    for path, rows in ((patients, slice(-_NEW_PATIENTS)), (new, slice(-_NEW_PATIENTS, None))):
        path.write_text(csv_text({name: values[rows] for name, values in columns.items()}))
    print("How far will diabetes have progressed in a year, given ten measurements today?")
    command = f"tikhon fit {quote(str(patients))} --target {_TARGET} --out {quote(str(out))}"
    print(f"\n$ {command}", flush=True)
    with open_source(str(patients), ReadOptions()) as source:
        fit_source(source, Roles(_TARGET), Method(), out, as_json=False)
    print(f"\n$ tikhon predict {quote(str(out))} {quote(str(new))} --interval 0.9", flush=True)
    request = Request.load(out, level=0.9)
    with open_source(str(new), request.reading(ReadOptions())) as source:
        predict_source(request, source, None)
    observed = ", ".join(f"{value:g}" for value in columns[_TARGET][-_NEW_PATIENTS:])
    print(f"\nWhat these patients really had: {observed}.")
    print(f"Open {out / 'report.html'} in a browser for the whole story.")


def _diabetes() -> dict[str, np.ndarray]:
    """scikit-learn's copy of the data. Finding its files is much quicker than importing it."""
    package = find_spec("sklearn")
    assert package is not None and package.origin is not None
    folder = Path(package.origin).parent / "datasets" / "data"
    x = np.loadtxt(folder / "diabetes_data_raw.csv.gz")
    y = np.loadtxt(folder / "diabetes_target.csv.gz")
    return dict(zip(_NAMES, x.T, strict=True)) | {_TARGET: y}
