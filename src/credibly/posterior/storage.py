"""A fit as one netCDF file."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import xarray as xr

from credibly.design import Design
from credibly.errors import ModelError
from credibly.families import registry
from credibly.model.inference_data import (
    SPECIFICATION,
    descriptions,
    specification,
    stored_frame,
    upgraded,
)
from credibly.model.spec import FORMAT, read_json
from credibly.posterior import netcdf

type Location = str | os.PathLike[str]


def save(idata: xr.DataTree, path: Location) -> None:
    """Write a fit to one netCDF file. A failed or killed write leaves an older file whole.

    Parameters
    ----------
    idata
        A fit, an average or prior draws. The file holds its rows too.
    path
        The file to write.

    Examples
    --------
    >>> cr.save(idata, "kids.nc")
    """
    if not isinstance(idata, xr.DataTree) or SPECIFICATION not in idata.attrs:
        specification(idata)  # says what is wrong
    with replacing(path) as draft, draft.open("w+b") as file:
        try:
            netcdf.write(idata, file)
        except (TypeError, ValueError, RuntimeError) as error:
            raise ModelError(f"This fit cannot be written as netCDF: {error}.") from None


def destination(path: Location) -> Path:
    """The file that `path` names, behind any symbolic link, if it could be written."""
    target = _as_path(path).resolve()
    if target.exists() and not target.is_file():
        raise ModelError(f"Cannot write {str(path)!r}: it is a folder or a device. Name a file.")
    if not target.parent.is_dir():
        raise ModelError(f"Cannot write {str(path)!r}: there is no folder {str(target.parent)!r}.")
    if not os.access(target.parent, os.W_OK) or (
        target.exists() and not os.access(target, os.W_OK)
    ):
        raise ModelError(f"Cannot write {str(path)!r}: it or its folder is read-only.")
    return target


@contextmanager
def replacing(path: Location) -> Iterator[Path]:
    """A draft to write to, which takes the place of `path` once it is whole and on the disk."""
    target = destination(path)
    draft = target.with_name(f".{target.name[:50]}.{uuid.uuid4().hex[:8]}.part")
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise ModelError(f"Cannot write {str(path)!r}: {error.strerror or error}.") from None
    finally:
        draft.unlink(missing_ok=True)


def load(path: Location) -> xr.DataTree:
    """Read a fit into memory, and close its file. Nothing in the file is run.

    A fit with a family of your own loads at once, and works when that family is defined again.

    Examples
    --------
    >>> idata = cr.load("kids.nc")
    """
    source, shown = _as_path(path), repr(str(path))
    if not source.is_file():
        raise ModelError(f"There is no file {shown}.")
    try:
        with source.open("rb") as file:
            idata = netcdf.read(file)
        if SPECIFICATION not in idata.attrs:
            raise ModelError(
                f"{shown} holds no Credibly fit. If another library wrote it, open it with "
                "az.from_netcdf."
            )
        return _checked(idata, read_json(str(idata.attrs[SPECIFICATION])))
    except ModelError:
        raise
    except PermissionError:
        raise ModelError(f"You have no permission to read {shown}.") from None
    except (OSError, ValueError, LookupError, TypeError, RuntimeError) as error:
        raise ModelError(
            f"{shown} is not a whole fit: it was cut short or damaged, or cr.save did not write "
            f"it ({error})."
        ) from None


def _checked(idata: xr.DataTree, saved: dict) -> xr.DataTree:
    """Find damage now, and upgrade an old format, as far as an undefined family allows."""
    described = descriptions(idata)
    try:
        for own in described:
            registry.recall(own["family"])
    except ModelError:
        for own in described:
            Design.from_dict(own["design"])
        return idata
    idata = upgraded(idata) if saved["format"] < FORMAT else idata
    stored_frame(idata)
    return idata


def _as_path(path: Location) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ModelError(f"Expected a file's path, such as 'fit.nc', not a {type(path).__name__}.")
    return Path(path).expanduser()
