"""The manual's code runs, and its links lead somewhere."""

import inspect
import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from matplotlib.figure import Figure

import tikhon as tk

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M))


def links_of(page):
    """Each link within the repository, as a path and a heading's anchor."""
    links = re.findall(r"\]\(([^)#: ]*)(?:#([^)]+))?\)", page.read_text("utf-8"))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=name_of)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Rendering would be most of the time, and the tests of plots cover it.
    monkeypatch.setattr(Figure, "savefig", lambda self, path: None)
    Path("page.py").write_text(code_of(page), "utf-8")
    runpy.run_path("page.py", run_name="page")
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    links = links_of(page)
    assert [path for path, _ in links if not path.exists()] == []
    assert [anchor for path, anchor in links if anchor and anchor not in anchors_of(path)] == []


def test_every_page_and_public_name_is_listed():
    index, reference = ROOT / "docs/README.md", (ROOT / "docs/api.md").read_text("utf-8")
    assert set(PAGES[1:]) - {path for path, _ in links_of(index)} == {index}
    assert [name for name in tk.__all__ if not re.search(rf"`(tk\.)?{name}\b", reference)] == []


@pytest.mark.parametrize("name", [name for name in tk.__all__ if hasattr(getattr(tk, name), "fit")])
def test_a_docstring_lists_every_argument(name):
    estimator = getattr(tk, name)
    section = inspect.getdoc(estimator).split("Parameters\n")[1].split("Attributes\n")[0]
    listed = ", ".join(re.findall(r"^\w+(?:, \w+)*", section, re.M)).split(", ")
    assert sorted(listed) == sorted(inspect.signature(estimator).parameters)
