"""Checks the numbers, indices and bytes that instances are given, and lays them out for the native module."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy
from numpy.typing import ArrayLike, NDArray

# Each number crosses in the low bits of one of these.
Slots: TypeAlias = NDArray[numpy.uint64]
Rows: TypeAlias = NDArray[Any] | Sequence[bytes] | bytes

_DTYPES = {"i32": numpy.int32, "i64": numpy.int64, "f32": numpy.float32, "f64": numpy.float64}


def dtype_of(kind: str, what: str) -> "numpy.dtype[Any]":
    if kind not in _DTYPES:
        raise TypeError(f"{what} is a {kind}, and only i32, i64, f32 and f64 go in arrays")
    return numpy.dtype(_DTYPES[kind])


def _unsigned(dtype: "numpy.dtype[Any]") -> "numpy.dtype[Any]":
    return numpy.dtype(f"u{dtype.itemsize}")


def _integers(values: ArrayLike, what: str, least: int, most: int) -> NDArray[Any]:
    array = numpy.asarray(values)
    if isinstance(values, int) and not least <= values <= most:
        raise ValueError(f"{what} must lie from {least} to {most}, and is {values}")
    if array.size and array.dtype.kind not in "iub":
        raise TypeError(f"{what} must be integers, not {array.dtype}")
    if array.size and not least <= int(array.min()) <= int(array.max()) <= most:
        raise ValueError(
            f"{what} must lie from {least} to {most}, and reach from {array.min()} to {array.max()}"
        )
    return array


def to_slots(values: ArrayLike, kind: str, count: int, what: str) -> Slots:
    """One number for all instances, or one for each. An integer may be signed or unsigned."""
    dtype = dtype_of(kind, what)
    bits = 8 * dtype.itemsize
    array = (
        _integers(values, what, -(1 << bits - 1), (1 << bits) - 1)
        if dtype.kind == "i"
        else numpy.asarray(values)
    )
    if array.size and array.dtype.kind not in "iubf":
        raise TypeError(f"{what} must be real numbers, not {array.dtype}")
    if array.shape not in ((), (count,)):
        raise ValueError(
            f"{what} must be one number, or {count} with one for each instance, not of shape {array.shape}"
        )
    return array.astype(dtype).view(_unsigned(dtype)).astype(numpy.uint64)


def from_slots(slots: Slots, kind: str) -> NDArray[Any]:
    dtype = dtype_of(kind, "it")
    return slots.astype(_unsigned(dtype)).view(dtype)


def sizes_to_slots(sizes: ArrayLike, count: int) -> Slots:
    return to_slots(_integers(sizes, "the sizes", 0, 1 << 32), "i64", count, "the sizes")


def columns(count: int, slots: Sequence[Slots]) -> bytes:
    """A row for each instance."""
    table = numpy.empty((count, len(slots)), numpy.uint64)
    for number, column in enumerate(slots):
        table[:, number] = column
    return table.tobytes()


def to_indices(indices: ArrayLike, count: int) -> Slots:
    """From a list of indices, or from a mask with a boolean for each instance."""
    array = numpy.asarray(indices)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iub"):
        raise TypeError(
            f"indices must be a list of integers or a mask, not {array.dtype} of shape {array.shape}"
        )
    if array.dtype.kind == "b":
        if len(array) != count:
            raise ValueError(f"a mask must have {count} booleans, one for each instance, not {len(array)}")
        array = numpy.flatnonzero(array)
    outside = array[(array < 0) | (array >= count)]
    if outside.size:
        raise IndexError(f"there is no instance {outside[0]} among {count}")
    return array.astype(numpy.uint64)


def join_rows(rows: Rows, count: int) -> tuple[bytes, Slots]:
    """Their bytes one after another, and the length of each. Bytes that go to all instances come once."""
    if isinstance(rows, (bytes, bytearray, memoryview)):
        return (data := bytes(rows)), numpy.asarray(len(data), numpy.uint64)
    expected = f"rows must be a 2-D array or a list of bytes, with one for each of {count} instances"
    if isinstance(rows, str) or not hasattr(rows, "__len__"):
        raise TypeError(f"{expected}, not {type(rows).__name__}")
    if hasattr(rows, "__array__") and ((array := numpy.asarray(rows)).ndim != 1 or array.dtype.kind != "O"):
        if array.dtype.kind == "S" and array.ndim == 1:
            raise TypeError(
                f"{expected}; zeros may or may not end the items of an array of {array.dtype}, "
                "so give rows.tolist() to drop them, or rows[:, None] to write them"
            )
        if array.dtype.hasobject or array.dtype.kind in "UT":
            raise TypeError(f"{expected}, not an array of {array.dtype}; encode text first")
        if array.ndim < 2 or len(array) != count:
            raise ValueError(f"{expected}, not of shape {array.shape}")
        return array.tobytes(), numpy.asarray(array.nbytes // max(count, 1), numpy.uint64)
    if len(rows) != count:
        raise ValueError(f"{expected}, not {len(rows)}")
    try:
        data = b"".join(rows)
    except TypeError as error:
        raise TypeError(f"{expected}: {error}") from None
    lengths = numpy.fromiter(map(len, rows), numpy.uint64, count)
    if lengths.sum() != len(data):
        raise TypeError(f"{expected}, not a list of arrays; stack them first")
    return data, lengths
