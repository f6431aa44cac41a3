"""What import-linter's contracts can't see: cycles of modules, and when an import happens."""

import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import tikhon


def loaded_by(statement):
    code = f"import sys; {statement}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_no_modules_import_each_other():
    """Imports in functions and under TYPE_CHECKING count too."""
    graph = grimp.build_graph("tikhon", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    TopologicalSorter(imports).prepare()


def test_models_load_without_numba_or_scikit_learn():
    files = Path(tikhon.__file__).parent.glob("families/*/model.py")
    models = [f"tikhon.families.{file.parent.name}.model" for file in files]
    loaded = loaded_by(f"import tikhon.inference.predictor, {', '.join(models)}")
    assert not loaded & {"numba", "sklearn"}


def test_the_spline_estimator_loads_without_numba():
    assert "numba" not in loaded_by("import tikhon; tikhon.SplineRegressor")
