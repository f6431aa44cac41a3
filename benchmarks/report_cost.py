"""Processor time of the report of a lasso on 25 columns: python benchmarks/report_cost.py [ROWS]"""

import sys
from importlib import import_module
from time import process_time

import numpy as np

from tikhon.catalog import MODELS
from tikhon.data.table import as_table
from tikhon.fitting import Dataset, Recipe
from tikhon.studies.assessment import assess_recipe

rng = np.random.default_rng(0)
x = rng.normal(size=(int(sys.argv[1]) if sys.argv[1:] else 200_000, 25))
y = x[:, :8] @ rng.normal(size=8) + rng.normal(size=len(x))
recipe, data = Recipe(MODELS["lasso"].family()), Dataset(as_table(x), y)
fitted, assessment = recipe.fit(data), assess_recipe(recipe, data)
start = process_time()
page = import_module("tikhon.report.page")
imported = process_time()
page.render(fitted, assessment, data, "y")
print(f"importing {imported - start:.2f} s, drawing {process_time() - imported:.2f} s")
