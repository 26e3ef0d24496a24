"""Check that each call of a formula suits the kinds of its variables. No row is needed for that."""

from collections.abc import Sequence

from elor_dask.core.errors import ElorError
from elor_dask.core.variables import BAGS, BOOLEAN, CATEGORY, DATE, NUMBER, Variable
from elor_dask.design.expression import DATE_PARTS, Expression, Tree
from elor_dask.formula.calls import SMOOTHS, Call
from elor_dask.formula.syntax import Formula, Product

UNKNOWN = "unknown"  # the kind of a column of text before it is read: any function may suit it
_MOVED_DATES = ("+", DATE, NUMBER), ("+", NUMBER, DATE), ("-", DATE, NUMBER)  # as to another zone


def bound(formula: Formula, variables: Sequence[Variable]) -> list[Product]:
    """The formula's products, with each variable's index in place of its name."""
    indexes = {variable.name: index for index, variable in enumerate(variables)}

    def bind(call: Call) -> Call:
        if absent := [name for name in call.names if name not in indexes]:
            raise formula.error(
                call,
                f"Column {absent[0]!r} is empty, has numbers with a unit, or looks like an id or "
                "free text. Correct it or leave it out. To use an id, name it in --categorical "
                "(categorical= in Python).",
            )
        try:
            return _checked(call.renamed(indexes.__getitem__), variables)
        except ElorError as error:
            raise formula.error(call, error.args[0]) from None

    return [tuple(map(bind, product)) for product in formula.products(list(indexes))]


def _checked(call: Call, variables: Sequence[Variable]) -> Call:
    _check_bags(call, variables)
    arguments = []
    for text, tree in call.arguments:
        if tree[0] == "C" and kind_of(tree[1], variables) in (CATEGORY, BOOLEAN):
            tree = tree[1]  # a factor already
        if call.function and call.function not in SMOOTHS:
            _require_number(call.function, tree, variables)
        kind_of(tree, variables)
        arguments.append(Expression(text, tree))
    if len(arguments) == 2 and arguments[0].tree == arguments[1].tree:
        raise ElorError("A pair needs two different variables. A curve of one is s(x).")
    return call._replace(arguments=tuple(arguments))


def _check_bags(call: Call, variables: Sequence[Variable]) -> None:
    for name, kind, *_ in (variables[index] for one in call.arguments for index in one.inputs):
        if call.function in BAGS and kind != call.function:
            raise ElorError(
                f"{call.function}() needs a column of text from a table or a data frame, and "
                f"{name!r} is a {kind}. A dataset store has it only if it was ingested with "
                f"--{call.function}."
            )
        if kind in BAGS and kind != call.function:
            raise ElorError(f"{name!r} is in {kind}(), and cannot be in another term. Copy it.")


def kind_of(tree: Tree, variables: Sequence[Variable]) -> str:
    """The kind of an expression's values. One that makes no sense is refused."""
    operation, *branches = tree
    if operation == "number":
        return NUMBER
    if operation == "variable":
        return variables[branches[0]].kind
    if operation in DATE_PARTS:
        if (kind := kind_of(branches[0], variables)) not in (DATE, UNKNOWN):
            raise ElorError(
                f"{operation}() needs a date, and {_named(branches[0], variables)} is a {kind}. "
                "Convert it to dates first, or use C() to make a factor of a number."
            )
        return CATEGORY
    kinds = [_require_number(operation, branch, variables) for branch in branches]
    if operation in ("+", "-") and UNKNOWN in kinds:
        return UNKNOWN
    if (operation, *kinds) in _MOVED_DATES:
        return DATE
    return CATEGORY if operation == "C" else NUMBER


def _require_number(operation: str, tree: Tree, variables: Sequence[Variable]) -> str:
    """Return its kind, since a date counts as a number."""
    if (kind := kind_of(tree, variables)) in (CATEGORY, BOOLEAN):
        what = f"{operation}()" if operation.isalnum() and operation != "negative" else "Arithmetic"
        raise ElorError(
            f"{what} needs a number, and {_named(tree, variables)} is a {kind}. Use a factor as it "
            "is, in an interaction such as x:g, or in s() or te()."
        )
    return kind


def _named(tree: Tree, variables: Sequence[Variable]) -> str:
    return repr(variables[tree[1]].name) if tree[0] == "variable" else "its argument"
