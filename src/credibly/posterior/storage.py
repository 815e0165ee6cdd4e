"""A fit as one netCDF file."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any, Final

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

type Location = str | os.PathLike[str]

_ENGINE: Final = "h5netcdf"
_CHECKSUM = "credibly_checksum"
_READING: dict[str, Any] = {
    "engine": _ENGINE,
    "phony_dims": "access",
    "decode_times": xr.coders.CFDatetimeCoder(time_unit="us"),
}


def save(idata: xr.DataTree, path: Location) -> None:
    """Write a fit to one netCDF file. A failed or killed write leaves an older file whole.

    Examples
    --------
    >>> cr.save(idata, "kids.nc")
    """
    if not isinstance(idata, xr.DataTree) or SPECIFICATION not in idata.attrs:
        specification(idata)  # says what is wrong
    checksums = {
        node.path: {
            name: {"fletcher32": True} if v.dtype.kind in "iuf" and v.ndim and v.size else {}
            for name, v in node.to_dataset(inherit=False).variables.items()
        }
        for node in idata.subtree
    }
    destination(path)
    sealed = idata.copy(deep=False)
    sealed.attrs = {**idata.attrs, _CHECKSUM: _digest(idata)}
    try:
        # HDF5 crashes the interpreter when a write fails, so it only ever writes to memory.
        content = sealed.to_netcdf(engine=_ENGINE, encoding=checksums)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ModelError(f"This fit cannot be written as netCDF: {error}") from None
    with replacing(path) as draft:
        draft.write_bytes(content)


def _digest(idata: xr.DataTree) -> str:
    """A checksum of the fit's description, and of any members'. HDF5 has none for text."""
    descriptions = sorted(str(node.attrs.get(SPECIFICATION, "")) for node in idata.subtree)
    return sha256("".join(descriptions).encode(errors="replace")).hexdigest()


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
        # Given a path, xarray would reuse a handle that some lazy reader has on an older file.
        with source.open("rb") as file, xr.open_datatree(file, **_READING) as opened:
            if SPECIFICATION not in opened.attrs:
                raise ModelError(
                    f"{shown} holds no Credibly fit. If another library wrote it, open it with "
                    "az.from_netcdf."
                )
            if opened.attrs.pop(_CHECKSUM, digest := _digest(opened)) != digest:
                raise ValueError("its description fails its checksum")
            saved = read_json(str(opened.attrs[SPECIFICATION]))
            idata = opened.load()
        return _checked(idata, saved)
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
