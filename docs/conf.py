"""The manual as a site, which `make docs` builds with Sphinx from the repository's root.

The README is the front page, and its table of pages is the site's menu.
"""

import inspect
import logging
import re
import shutil
from pathlib import Path

import credibly

# The theme turns on every library's log.
logging.getLogger("pytensor.configparser").setLevel(logging.WARNING)

project, release = "Credibly", credibly.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["*.md", "*/*.md", "docs/*.rst"]
exclude_patterns = [".*", "build", "dist", "src", "tests"]
myst_heading_anchors = 4
highlight_language = "python"
smartquotes = False
default_role = "code"
autodoc_typehints = "none"
add_module_names = False
toc_object_entries_show_parents = "hide"
napoleon_use_rtype = napoleon_use_param = napoleon_attr_annotations = False
html_theme, html_title = "furo", "Credibly"
html_show_copyright = html_copy_source = False
html_static_path, html_css_files = ["site.css"], ["site.css"]

# Keywords that mean the same everywhere. A docstring describes them only where they do not.
SHARED = {
    "idata": "A fit.",
    "prob": "The intervals' probability.",
    "seed": "Repeats whatever is random.",
    "outcome": "Which outcome, for a fit that has several.",
    "executor": "Any `concurrent.futures.Executor`, for the refits.",
    "ax": "Your own Matplotlib axes, one for each panel.",
    "fitting": "`method`, `draws`, `chains` and the other options of `Model.fit`.",
}


def menu(readme: str) -> str:
    """A hidden table of contents for each part of the README's table of pages."""
    text = ""
    for part, title, page in re.findall(r"^\| ?(.*?) \| \[(.*?)\]\((.*?)\.md\) \|", readme, re.M):
        if part:
            text += "```\n" * bool(text) + f"\n```{{toctree}}\n:hidden:\n:caption: {part}\n\n"
        text += f"{title} <{page}>\n" + "Docstrings <docs/reference>\n" * (page == "docs/api")
    return text + "```\n"


def linked(code: re.Match[str]) -> str:
    documented = code[1] in credibly.__all__ and callable(getattr(credibly, code[1]))
    return f"[{code[0]}](#credibly.{code[1]})" if documented else code[0]


def complete_page(app, name, source):
    if name == root_doc:
        source[0] += menu(source[0])
    elif name == "docs/api":
        source[0] = re.sub(r"`(\w*)[^`\n]*`", linked, source[0])
    elif name.endswith("/README"):  # which the menu need not list
        source[0] = "---\norphan: true\n---\n" + source[0]


def complete_docstring(app, kind, name, function, options, lines):
    """Add the shared keywords that a function takes, and what every plot returns."""
    if kind == "module":  # whose docstring is for contributors
        lines.clear()
    if kind not in ("function", "method"):
        return
    listed = re.search(r"^Parameters\n-+\n((?:.+\n)*)", "\n".join(lines) + "\n", re.M)
    named = re.findall(r"\w+", re.sub(r"(?m)^ .*", "", listed[1])) if listed else []
    keywords = [k for k in inspect.signature(function).parameters if k in SHARED and k not in named]
    added = [line for k in keywords for line in (k, f"    {SHARED[k]}")]
    if listed:
        place = lines.index("Parameters") + 2
        if keywords[:1] == ["idata"]:
            lines[place:place], added = added[:2], added[2:]
        place = [*lines, ""].index("", place)
    else:
        place = min([*lines, k].index(k) for k in ("Returns", "Examples"))
        added = ["", "Parameters", "----------", *added, ""] if added else []
    if name.startswith("credibly.plot_") and "Returns" not in lines:
        added += ["", "Returns", "-------", "matplotlib.figure.Figure", ""]
    lines[place:place] = added


def add_index(app, error):
    if error is None:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.connect("source-read", complete_page)
    app.connect("autodoc-process-docstring", complete_docstring, priority=100)
    app.connect("build-finished", add_index)
