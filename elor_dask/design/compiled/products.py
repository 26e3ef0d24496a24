"""Dot products of a few lines with a few others, all summed at once in the vector registers.

The compiler would use half the width of AVX-512, and add up the lanes of each sum on its own.
"""

from typing import Any

from llvmlite import ir
from numba import void
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

# numba files compiled code under these features, so its cache never mixes the two shapes.
_HAS_AVX512 = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]
# A register for each sum, one for each line down, and one for a line across: there are 32, or 16.
DOWN, ACROSS, _VECTOR_BITS = (5, 5, 512) if _HAS_AVX512 else (3, 4, 256)
MOST_LANES = 16


def _add_products(_: Any, w: Any, U: Any, Z: Any, n: Any, out: Any, j: Any, k: Any) -> Any:
    """out[j : j + DOWN, k : k + ACROSS] += (w * U[j : j + DOWN]) @ Z[k : k + ACROSS].T

    It serves only inside a routine. Each line must be contiguous. Its first `n` cells count, and
    as many more as fill the last vector.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        length, _, first_down, first_across = arguments[3:]
        index, lanes = length.type, _VECTOR_BITS // Z.dtype.bitwidth
        vector = ir.VectorType(context.get_data_type(Z.dtype), lanes)

        def place(which: int, *at: Any) -> Any:
            kind = signature.args[which]
            array = context.make_array(kind)(context, builder, arguments[which])
            return cgutils.get_item_pointer(context, builder, kind, array, at)

        def load(i: Any, which: int, *line: Any) -> Any:
            first = builder.gep(place(which, *line, index(0)), [i])
            return builder.load(builder.bitcast(first, vector.as_pointer()), align=1)

        down = [builder.add(first_down, index(line)) for line in range(DOWN)]
        across = [builder.add(first_across, index(line)) for line in range(ACROSS)]
        cells = [(a, b) for a in range(DOWN) for b in range(ACROSS)]
        sums = {cell: cgutils.alloca_once_value(builder, vector(None)) for cell in cells}
        with cgutils.for_range_slice(builder, index(0), length, index(lanes)) as (i, _):
            weights = load(i, 0)
            left = [builder.fmul(weights, load(i, 1, line)) for line in down]
            for b in range(ACROSS):
                right = load(i, 2, across[b])
                for a in range(DOWN):
                    product = builder.fmul(left[a], right, flags=["contract"])
                    total = builder.fadd(builder.load(sums[a, b]), product, flags=["contract"])
                    builder.store(total, sums[a, b])
        totals = _lane_sums(builder, [builder.load(sums[cell]) for cell in cells])
        wide = ir.VectorType(context.get_data_type(out.dtype), ACROSS)
        for a in range(DOWN):
            found = _joined(builder, totals[a * ACROSS : (a + 1) * ACROSS])
            found = found if found.type == wide else builder.fpext(found, wide)
            target = builder.bitcast(place(4, down[a], first_across), wide.as_pointer())
            builder.store(builder.fadd(builder.load(target, align=1), found), target, align=1)

    if not (w.dtype == U.dtype == Z.dtype and out.layout == "C"):
        return None  # numba then refuses the call
    return void(w, U, Z, n, out, j, k), emit


def _joined(builder: Any, numbers: list[Any]) -> Any:
    vector = ir.VectorType(numbers[0].type, len(numbers))(None)
    for lane, number in enumerate(numbers):
        vector = builder.insert_element(vector, number, ir.IntType(32)(lane))
    return vector


def _lane_sums(builder: Any, vectors: list[Any]) -> list[Any]:
    """The sum of each vector. Every round adds neighbouring lanes, and packs two vectors in one."""
    count, vector, number = len(vectors), vectors[0].type, ir.IntType(32)
    lanes = vector.count
    halves = [ir.VectorType(number, lanes)(list(range(odd, 2 * lanes, 2))) for odd in (0, 1)]
    for _ in range(lanes.bit_length() - 1):
        pairs = zip(vectors[::2], [*vectors[1::2], vector(None)], strict=False)
        vectors = [
            builder.fadd(*(builder.shuffle_vector(*pair, half) for half in halves))
            for pair in pairs
        ]
    return [builder.extract_element(vectors[k // lanes], number(k % lanes)) for k in range(count)]


add_products: Any = intrinsic(_add_products)
