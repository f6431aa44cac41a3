"""Run the manual's pages, and write what their code prints and draws back into them.

    python docs/refresh.py [PAGE ...]

A `text` block directly under a `python` block gets what that block prints. A `console` block gets
the output of its `$ ` lines, so `tikhon` must be on the PATH. A figure that the code saves as
NAME.png becomes docs/img/NAME.png, if the page shows it.
"""

import contextlib
import io
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType

import matplotlib.pyplot as plt
from PIL import Image

DOCS = Path(__file__).resolve().parent
BLOCK = re.compile(
    r"^```python\n(?P<code>.*?)^```\n(?P<output>\n```text\n.*?^```\n)?"
    r"|^```console\n(?P<session>.*?)^```\n",
    re.S | re.M,
)


def fenced(language, text):
    lines = (line.rstrip() for line in text.strip("\n").splitlines())
    return "\n".join([f"```{language}", *lines, "```\n"])


def run_block(block, namespace):
    if block["session"]:
        commands = re.findall(r"^\$ (.*)", block["session"], re.M)
        outputs = (subprocess.check_output(line, shell=True, text=True) for line in commands)
        return fenced("console", "".join(map("$ {}\n{}".format, commands, outputs)))
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(block["code"], namespace)
    output = "\n" + fenced("text", printed.getvalue()) if block["output"] else ""
    return fenced("python", block["code"]) + output


def refresh(page):
    # Dataclasses look their module up by name.
    module = sys.modules["page"] = ModuleType("page")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        text = BLOCK.sub(lambda block: run_block(block, vars(module)), page.read_text("utf-8"))
        for name in re.findall(r"img/([\w-]+\.png)", text):
            # A palette makes the file about a quarter of the size.
            picture = Image.open(name).convert("RGB").quantize(64, Image.Quantize.FASTOCTREE)
            picture.save(DOCS / "img" / name, optimize=True)
    page.write_text(text, "utf-8")
    plt.close("all")


if __name__ == "__main__":
    plt.switch_backend("agg")
    plt.rcParams.update({"savefig.dpi": 80, "figure.figsize": (7, 3.8), "figure.autolayout": True})
    for page in [Path(name).resolve() for name in sys.argv[1:]] or sorted(DOCS.rglob("*.md")):
        print(page.name, file=sys.stderr)
        refresh(page)
