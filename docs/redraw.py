"""Run the manual's examples, and rewrite each page's outputs and pictures from them.

    python docs/redraw.py [PAGE ...]

A `text` block that follows a `python` block, with only a blank line between them, is that block's
printed output. A file that an example saves as `name.png` becomes `docs/images/name.png` if the
page shows that picture.
"""

import contextlib
import io
import os
import re
import sys
import tempfile
from pathlib import Path

import pandas as pd
from PIL import Image

DOCS = Path(__file__).resolve().parent
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
WIDTH = 100  # of the terminal that the outputs are printed in
FENCED = r"(?:(?!```).*\n)*"
EXAMPLE = re.compile(rf"^```python\n({FENCED})```\n(\n```text\n{FENCED}```\n)?", re.MULTILINE)


def with_outputs(page: Path) -> str:
    """Run the page's examples in the current folder, and give its text with their outputs."""
    names: dict[str, object] = {}

    def run(example: re.Match[str]) -> str:
        code, shown = example.groups()
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, page.name, "exec"), names)
        if not shown:
            return example[0]
        output = "\n".join(line.rstrip() for line in printed.getvalue().rstrip().splitlines())
        if not output:
            raise ValueError(f"{page.name} shows an output, but this prints nothing:\n{code}")
        return f"```python\n{code}```\n\n```text\n{output}\n```\n"

    return EXAMPLE.sub(run, page.read_text("utf-8"))


def pictures(page: Path) -> list[str]:
    """The names of the files in `docs/images` that the page shows."""
    return re.findall(r"\]\((?:docs/)?images/([^)]+)\)", page.read_text("utf-8"))


def brief(number: float) -> str:
    size = abs(number)
    return format(number, ".0f" if size >= 1000 else ".2g" if 0 < size < 0.001 else ".3f")


def redraw(page: Path) -> None:
    (DOCS / "images").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        page.write_text(with_outputs(page), "utf-8", newline="\n")
        for name in pictures(page):
            with Image.open(name) as picture:
                # A palette takes a third of the space.
                smaller = picture.convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
            smaller.save(DOCS / "images" / name, optimize=True)


if __name__ == "__main__":
    os.environ["COLUMNS"] = str(WIDTH)
    pd.set_option("display.width", WIDTH, "display.float_format", brief)
    for path in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        redraw(path)
        print(f"Redrew {path.name}")
