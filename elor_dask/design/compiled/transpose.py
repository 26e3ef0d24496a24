"""Turn 8 x 8 cells over in the vector registers. The compiler would move them one at a time."""

from typing import Any

from llvmlite import ir
from numba import void
from numba.core import cgutils
from numba.extending import intrinsic

SIDE = 8


def _turn_square(_: Any, Z: Any, X: Any, rows: Any, i: Any, j: Any) -> Any:
    """Z[j : j + 8, i : i + 8] = X[rows[i : i + 8], j : j + 8].T, inside a kernel."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        first_row, first_column = arguments[3:]

        def place(which: int, *index: Any) -> Any:
            kind = signature.args[which]
            array = context.make_array(kind)(context, builder, arguments[which])
            return cgutils.get_item_pointer(context, builder, kind, array, index)

        def shuffled(left: Any, right: Any, first: int) -> Any:
            lanes = [first + k // 2 + k % 2 * SIDE for k in range(SIDE)]
            return builder.shuffle_vector(left, right, ir.VectorType(ir.IntType(32), SIDE)(lanes))

        source, target = (ir.VectorType(context.get_data_type(a.dtype), SIDE) for a in (X, Z))
        lines = []
        for k in range(SIDE):
            row = builder.load(place(2, builder.add(first_row, first_row.type(k))))
            cells = builder.bitcast(place(1, row, first_column), source.as_pointer())
            lines.append(builder.load(cells, align=1))
        for _ in range(3):  # three perfect shuffles
            pairs = zip(lines[: SIDE // 2], lines[SIDE // 2 :], strict=True)
            lines = [shuffled(*pair, first) for pair in pairs for first in (0, SIDE // 2)]
        for k, line in enumerate(lines):
            cells = place(0, builder.add(first_column, first_column.type(k)), first_row)
            wide = line if source == target else builder.fpext(line, target)
            builder.store(wide, builder.bitcast(cells, target.as_pointer()), align=1)

    if X.dtype.bitwidth > Z.dtype.bitwidth or X.layout != "C" or Z.layout != "C":
        return None  # numba then refuses the call
    return void(Z, X, rows, i, j), emit


turn_square: Any = intrinsic(_turn_square)
