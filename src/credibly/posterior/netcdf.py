"""A tree of datasets in netCDF-4's layout, written and read with h5py.

xarray's engines read and write the same files, but spend milliseconds on each variable.
"""

from hashlib import sha256
from typing import Any, BinaryIO

import h5py
import numpy as np
import xarray as xr

_NO_VARIABLE = "This is a netCDF dimension but not a netCDF variable."
_SHADOWED = (
    "_nc4_non_coord_"  # before a variable that has a dimension's name, but is not its labels
)
_HIDDEN = {"CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST", "_nc3_strict", "_NCProperties"}
_HIDDEN |= {"_Netcdf4Dimid", "_Netcdf4Coordinates"}
_ENCODED = {"units", "dtype", "coordinates", "scale_factor", "add_offset", "_FillValue"}
_TIMES = xr.coders.CFDatetimeCoder(time_unit="us")
_BLOCK = 4096  # bytes


class _Patient:
    """A file that keeps its first failure for later, since HDF5 crashes when a write fails."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.failures = file, list[OSError]()

    def __getattr__(self, name: str) -> Any:
        def attempt(*arguments: Any) -> Any:
            try:
                return getattr(self.file, name)(*arguments)
            except OSError as error:
                self.failures.append(error)
                return 0

        return attempt


def write(tree: xr.DataTree, file: BinaryIO) -> None:
    """The checksum is HDF5's comment on the file, so a copy that xarray makes does not keep it."""
    patient, digest = _Patient(file), sha256()
    with h5py.File(patient, "w", track_order=True) as root:
        for node in tree.subtree:
            group = (
                root
                if node is tree
                else root.create_group(node.relative_to(tree), track_order=True)
            )
            _write_group(group, node.to_dataset(inherit=node is tree), digest)
        root.id.set_comment(b".", digest.hexdigest().encode())
    if patient.failures:
        raise patient.failures[0]


def _write_group(group: h5py.Group, dataset: xr.Dataset, digest: Any) -> None:
    others = " ".join(str(name) for name in dataset.coords if name not in dataset.dims)
    _write_attributes(group, dataset.attrs | ({"coordinates": others} if others else {}), digest)
    stored = {}
    for name, variable in dataset.variables.items():
        values, attributes = _encoded(variable)
        shadowed = name in dataset.dims and variable.dims != (name,)
        text = h5py.string_dtype() if values.dtype == object else None
        key = _SHADOWED * shadowed + _checked(name)
        own = group.create_dataset(key, data=values, dtype=text, track_order=True)
        stored[key] = own, variable.dims
        digest.update(_sums(values))
        _write_attributes(own, attributes, digest)
    scales = {}
    for dimension, size in dataset.sizes.items():
        name = str(dimension)
        labelled = name in stored
        own = (
            stored.pop(name)[0] if labelled else group.create_dataset(_checked(name), (size,), "f")
        )
        own.make_scale(name if labelled else f"{_NO_VARIABLE}{size:10}")
        scales[dimension] = own.id
    for own, dims in stored.values():
        for axis, dimension in enumerate(dims):
            h5py.h5ds.attach_scale(own.id, scales[dimension], axis)


def _checked(name: object) -> str:
    if not isinstance(name, str) or "/" in name or name in ("", "."):
        raise ValueError(f"nothing can have the name {name!r}")
    return name


def _encoded(variable: xr.Variable) -> tuple[np.ndarray, dict]:
    if (kind := variable.values.dtype.kind) in "mM":
        coder = _TIMES if kind == "M" else xr.coders.CFTimedeltaCoder()
        variable = coder.encode(xr.Variable(variable.dims, variable.values, variable.attrs))
    values = np.asarray(variable.values, {"b": np.int8, "U": object}.get(kind), order="C")
    return values, variable.attrs | ({"dtype": "bool"} if kind == "b" else {})


def _write_attributes(node: h5py.HLObject, attributes: dict, digest: Any) -> None:
    for name, value in attributes.items():
        if name in _HIDDEN:
            raise ValueError(f"netCDF keeps the attribute {name!r} for itself")
        array = np.asarray(value)
        if array.dtype.kind not in "iufbU":
            raise TypeError(f"the attribute {name!r} is no number or text, nor a list of those")
        array = array.astype(
            {"U": h5py.string_dtype(), "b": np.int8}.get(array.dtype.kind, array.dtype)
        )
        node.attrs[name] = array
        digest.update(array.item().encode() if array.dtype == object and not array.ndim else b"")


def _sums(values: np.ndarray) -> bytes:
    """Text whole. For numbers, the sum of each block of a disk's size, which is quicker to hash."""
    if values.dtype == object:
        return "\0".join(values.ravel()).encode(errors="surrogateescape")
    content = values.reshape(-1).view(np.uint8)
    blocks, rest = np.split(content, [len(content) - len(content) % _BLOCK])
    return blocks.view("<u8").reshape(-1, _BLOCK // 8).sum(axis=1).tobytes() + rest.tobytes()


def read(file: BinaryIO) -> xr.DataTree:
    """All of a file. Raises a built-in error if it is damaged."""
    found, digest = {}, sha256()
    with h5py.File(file, "r") as root:
        waiting, expected = [(root, dict[Any, str]())], root.id.get_comment(b".")
        for group, dimensions in waiting:
            members = dict(_members(group))
            arrays = {name: own for name, own in members.items() if isinstance(own, h5py.Dataset)}
            known = dimensions | {own.id: name for name, own in arrays.items() if own.is_scale}
            found[group.name] = _read_group(group, arrays, known, digest)
            waiting += [(own, known) for name, own in members.items() if name not in arrays]
    if expected and expected.decode() != digest.hexdigest():
        raise ValueError("it fails its checksum")
    return xr.DataTree.from_dict(found)


def _members(group: h5py.Group) -> Any:
    """Links and storage that lead to other files are no part of netCDF."""
    for name in group:
        own = group[name] if isinstance(group.get(name, getlink=True), h5py.HardLink) else None
        if isinstance(own, h5py.Dataset):
            elsewhere = own.external or own.is_virtual
        else:  # a group with two links may hold itself
            elsewhere = own is None or h5py.h5o.get_info(own.id).rc > 1
        if elsewhere:
            raise ValueError(f"{name!r} points elsewhere")
        yield name, own


def _read_group(
    group: h5py.Group, arrays: dict[str, h5py.Dataset], dimensions: dict[Any, str], digest: Any
) -> xr.Dataset:
    attributes, variables = _read_attributes(group, digest), {}
    for name, own in arrays.items():
        if own.id in dimensions:
            if own.attrs.get("NAME", b"").startswith(_NO_VARIABLE.encode()):
                continue
            dims = [name]
        else:
            scales = own.attrs["DIMENSION_LIST"] if own.ndim else ()
            dims = [dimensions[h5py.h5r.dereference(axis[-1], group.id)] for axis in scales]
        values = np.asarray(own.asstr()[...] if own.dtype == object else own[...])
        digest.update(_sums(values))
        variables[name.removeprefix(_SHADOWED)] = dims, values, _read_attributes(own, digest)
    dataset = xr.Dataset(variables, attrs=attributes)
    encoded = any(
        own & _ENCODED for own in (attributes.keys(), *(v[2].keys() for v in variables.values()))
    )
    return xr.decode_cf(dataset, decode_times=_TIMES).load() if encoded else dataset


def _read_attributes(node: h5py.HLObject, digest: Any) -> dict[str, Any]:
    found = {}
    for name in (name for name in node.attrs if name not in _HIDDEN):
        value = node.attrs[name]
        digest.update(value.encode() if isinstance(value, str) else b"")
        value = "" if isinstance(value, h5py.Empty) else value
        if isinstance(value, np.ndarray) and (value.dtype == object or value.size == 1):
            value = value[0] if value.size == 1 else value.tolist()
        value = value.decode() if isinstance(value, bytes) else value
        if not (name == "_FillValue" and value != value):
            found[name] = value
    return found
