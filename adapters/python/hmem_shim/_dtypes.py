# SPDX-License-Identifier: MIT
"""Element types, by name, by DLPack's numbers and by the buffer protocol's format."""

import re
import sys
from functools import lru_cache
from typing import NamedTuple


class DType(NamedTuple):
    name: str
    code: int
    bits: int
    lanes: int
    # 1 if elements are packed, which means that they are not whole bytes.
    itemsize: int
    format: bytes


# By DLPack's type code. The first seven take a width; the others state theirs.
_FAMILIES = (
    "int uint float opaque bfloat complex bool float8_e3m4 float8_e4m3 float8_e4m3b11fnuz "
    "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu float6_e2m3fn "
    "float6_e3m2fn float4_e2m1fn"
).split()
_WIDTHS = {
    "int": (1, 2, 4, 8, 16, 32, 64, 128),
    "uint": (1, 2, 4, 8, 16, 32, 64, 128),
    "float": (16, 32, 64, 128),
    "opaque": (8, 16, 32, 64),
    "bfloat": (16,),
    "complex": (32, 64, 128),
}
_FORMATS = {
    "bool": b"?", "int8": b"b", "int16": b"h", "int32": b"i", "int64": b"q",
    "uint8": b"B", "uint16": b"H", "uint32": b"I", "uint64": b"Q",
    "float16": b"e", "float32": b"f", "float64": b"d", "complex64": b"Zf", "complex128": b"Zd",
}  # fmt: skip
_ALIASES = {"float": "float64", "int": "int64", "complex": "complex128", "bool_": "bool"}


def _scalars() -> dict[str, tuple[int, int]]:
    scalars = {}
    for code, family in enumerate(_FAMILIES):
        if family in _WIDTHS:
            scalars.update({f"{family}{bits}": (code, bits) for bits in _WIDTHS[family]})
        else:
            scalars[family] = code, 8 if family == "bool" else int(family[len("float")])
    return scalars


_NUMBERS = _scalars()
_NAMES = {numbers: name for name, numbers in _NUMBERS.items()}


@lru_cache(maxsize=256)
def from_dlpack(code: int, bits: int, lanes: int) -> DType:
    if (code, bits) not in _NAMES or not 0 < lanes < 1 << 16:
        raise TypeError(f"DLPack has no type with code {code}, {bits} bits and {lanes} lanes")
    name = _NAMES[code, bits] + (f"_x{lanes}" if lanes > 1 else "")
    itemsize = 1 if bits * lanes % 8 else bits * lanes // 8
    # Padding bytes stand for a type that has no format, so nobody reads wrong numbers.
    return DType(name, code, bits, lanes, itemsize, _FORMATS.get(name, b"%dx" % itemsize))


@lru_cache(maxsize=256)
def parse(dtype: object) -> DType:
    """Takes a name, or a type of Python's, numpy's, torch's or jax's."""
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    match = re.fullmatch(r"(\w+?)(?:_x(\d+))?", _ALIASES.get(name, name))
    if not match or match[1] not in _NUMBERS:
        raise TypeError(f"unknown dtype {dtype!r}; use a name such as 'float32' or 'bfloat16'")
    return from_dlpack(*_NUMBERS[match[1]], int(match[2] or 1))


@lru_cache(maxsize=256)
def from_format(format: bytes, itemsize: int) -> DType | None:
    """Returns None for what DLPack has no type for, such as records and swapped bytes."""
    if b"O" in re.sub(rb":[^:]*:", b"", format):
        raise TypeError("an array of Python objects holds pointers; convert it to numbers")
    letters = format.lstrip(b"@=<" if sys.byteorder == "little" else b"@=>!")
    if letters in (b"l", b"n", b"L", b"N", b"c"):
        return parse(f"{'int' if letters in b'ln' else 'uint'}{itemsize * 8}")
    for name, known in _FORMATS.items():
        if letters == known and parse(name).itemsize == itemsize:
            return parse(name)
    return None
