"""PyTensor cannot compile without a folder to write in, so lend it one where it has none."""

import atexit
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import pytensor


def ensure_writable() -> None:
    """Call this before anything imports PyTensor's Numba backend, which reads the setting once."""
    folder = Path(pytensor.config.base_compiledir) / "numba"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        lent = Path(tempfile.mkdtemp(prefix="credibly-"))
        atexit.register(shutil.rmtree, lent, ignore_errors=True)
        # The setting refuses assignment once it has been read, so this goes to where it is kept.
        vars(type(pytensor.config))["base_compiledir"].val = lent
