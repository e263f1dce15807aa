"""What the compiled passes over text need and Numba lacks."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic


@intrinsic  # type: ignore[untyped-decorator]
def byte_at(typing: Any, text: Any, at: Any) -> Any:
    """A byte of a contiguous array, or a line feed anywhere outside it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, byte = context.make_array(text)(context, builder, arguments[0]), ir.IntType(8)
        before = builder.block
        with builder.if_then(builder.icmp_unsigned("<", arguments[1], array.nitems), likely=True):
            loaded, inside = builder.load(builder.gep(array.data, [arguments[1]])), builder.block
        result = builder.phi(byte)
        result.add_incoming(loaded, inside)
        result.add_incoming(byte(ord("\n")), before)
        return builder.zext(result, ir.IntType(64))

    return types.int64(text, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def high_product(typing: Any, left: Any, right: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(argument, wide) for argument in arguments))
        return builder.trunc(builder.lshr(product, wide(64)), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64), generate


@intrinsic  # type: ignore[untyped-decorator]
def leading_zeros(typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctlz(arguments[0], ir.IntType(1)(0))

    return types.uint64(types.uint64), generate
