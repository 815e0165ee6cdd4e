"""Execute the case studies, and rewrite each with outputs that hold nothing of this machine."""

import base64
import io
import os
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

# Python prints a warning with the path of the cell's temporary file.
PATHLESS_WARNINGS = (
    "--IPKernelApp.exec_lines=import warnings; "
    "warnings.formatwarning = lambda message, kind, *_: f'{kind.__name__}: {message}'"
)
KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def executed(notebook):
    """Run the notebook in a new kernel, which replaces its outputs. A cell's error is raised."""
    client = NotebookClient(notebook, timeout=600, record_timing=False, coalesce_streams=True)
    client.extra_arguments = [PATHLESS_WARNINGS]
    inline = "module://matplotlib_inline.backend_inline"
    client.execute(env=os.environ | {"TQDM_DISABLE": "1", "MPLBACKEND": inline})
    notebook.metadata = {"kernelspec": KERNEL, "language_info": {"name": "python"}}
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            if "image/png" in output.get("data", {}):
                output.data["image/png"] = with_palette(output.data["image/png"])
    return notebook


def with_palette(encoded):
    """A picture in 256 colours, which is about a third of the size."""
    picture, smaller = Image.open(io.BytesIO(base64.b64decode(encoded))), io.BytesIO()
    picture.convert("RGB").quantize().save(smaller, "png")
    return base64.b64encode(smaller.getvalue()).decode()


if __name__ == "__main__":
    for path in sys.argv[1:] or sorted(Path(__file__).parent.glob("*.ipynb")):
        nbformat.write(executed(nbformat.read(path, as_version=4)), path)
        print(f"Rewrote {Path(path).name}")
