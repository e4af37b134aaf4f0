"""Each elementwise operation in IR, with NumPy's results at NaN, infinity and overflow.

Nothing here is reordered or fused, so a value that two loops compute is the same in both, bit for bit.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_nn.compiler.native import polynomials
from tinygrad_nn.compiler.native.ir import BITS, Register, element_of
from tinygrad_nn.compiler.plan.operations import ONE_AT_A_TIME, POLYNOMIALS

# name -> the instruction for floats, signed integers, unsigned integers and booleans
_BINARY = {
    "add": ("fadd", "add", "add", "or"),
    "subtract": ("fsub", "sub", "sub", ""),
    "multiply": ("fmul", "mul", "mul", "and"),
    "divide": ("fdiv", "", "", ""),
    "bitwise_and": ("", "and", "and", "and"),
    "bitwise_or": ("", "or", "or", "or"),
    "bitwise_xor": ("", "xor", "xor", "xor"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne", "icmp ne"),
    "less": ("fcmp olt", "icmp slt", "icmp ult", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule", "icmp ule"),
    "greater": ("fcmp ogt", "icmp sgt", "icmp ugt", "icmp ugt"),
    "greater_equal": ("fcmp oge", "icmp sge", "icmp uge", "icmp uge"),
}


def apply(name: str, args: Sequence[Register], kind: str) -> Register:
    """The operation `name`, on operands whose dtype is of this `kind`."""
    x, function = args[0], args[0].function
    if name in _BINARY:
        return function.binary(_BINARY[name]["fiub".index(kind)], *args)
    if name in (*POLYNOMIALS, "power"):
        return getattr(polynomials, name)(*args)
    if name in ONE_AT_A_TIME:
        return polynomials.per_lane("lgamma" if name == "gammaln" else name.replace("arc", "a"), *args)
    match name:
        case "copy":
            return x
        case "where":
            return function.select(*args)
        case "negative":
            return -x
        case "invert":
            return ~x
        case "maximum" | "minimum" if kind == "b":
            return function.binary("or" if name == "maximum" else "and", *args)
        case "maximum" | "minimum":
            return _extreme("greater" if name == "maximum" else "less", x, args[1], kind)
        case "absolute":
            return function.intrinsic("fabs", x) if kind == "f" else function.select(x < 0, -x, x) if kind == "i" else x
        case "sign":
            zero = x.like(0)
            rest = function.select(apply("less", [x, zero], kind), -1, function.select(x.equals(0), zero, x))
            return function.select(apply("greater", [x, zero], kind), 1, rest)
        case "left_shift" | "right_shift":
            return _shift(name, x, args[1], kind)
        case "fmod" if kind == "f":
            return polynomials.per_lane(name, *args)
        case "fmod" | "quotient":
            return _divide_integers(name, x, args[1], kind)
        case "isnan":
            return x.differs(x)
        case "isinf":
            return function.intrinsic("fabs", x).equals(math.inf)
        case "isfinite":
            return function.intrinsic("fabs", x) < math.inf
    return function.intrinsic(name, *args)


def _extreme(better: str, a: Register, b: Register, kind: str) -> Register:
    result = a.function.select(apply(better, [b, a], kind), b, a)  # a NaN in `a` stays
    return a.function.select(b.differs(b), b, result) if kind == "f" else result


def _divide_integers(name: str, a: Register, b: Register, kind: str) -> Register:
    """The quotient, rounded towards 0, or the rest. The processor would trap on 0, and on the lowest number over -1."""
    function, opcode = a.function, ("s" if kind == "i" else "u") + ("rem" if name == "fmod" else "div")
    is_trapping = b.equals(0) | b.equals(-1) if kind == "i" else b.equals(0)
    result = function.binary(opcode, a, function.select(is_trapping, 1, b))
    return result if name == "fmod" else function.select(is_trapping, a * b, result)


def _shift(name: str, x: Register, count: Register, kind: str) -> Register:
    """LLVM leaves a shift by the whole width or more undefined, while NumPy shifts every bit out."""
    function, top = x.function, BITS[x.element] - 1
    in_range = function.binary("icmp ule", count, top)
    if name == "right_shift" and kind == "i":
        return function.binary("ashr", x, function.select(in_range, count, top))
    return function.select(in_range, x << count if name == "left_shift" else x >> count, 0)


def cast(x: Register, source: np.dtype[Any], target: np.dtype[Any]) -> Register:
    """`astype`."""
    element = element_of(target)
    if target.kind == "b":
        return x.differs(0)
    if element == x.element:
        return x
    if source.kind == "b":
        return x.function.select(x, x.function.constant(1, element), 0)
    if target.kind == "f":
        by_kind = {"f": "fpext" if element == "double" else "fptrunc", "i": "sitofp", "u": "uitofp"}
        return x.convert(by_kind[source.kind], element)
    if source.kind == "f":
        through = np.dtype(np.int64 if target.itemsize == 8 or target == np.uint32 else np.int32)
        whole = x.convert("fptosi", element_of(through))
        if target == np.uint64:
            whole = x.function.select(x < 0, whole, x.convert("fptoui", "i64"))
        return cast(x.function.emit(whole.element, x.lanes, f"freeze {whole}"), through, target)  # NaN is some number
    if BITS[element] < BITS[x.element]:
        return x.convert("trunc", element)
    return x.convert("sext" if source.kind == "i" else "zext", element)
