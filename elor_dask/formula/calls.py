"""One operand of a formula, such as `age`, `log(x + 1)` or `te(a, b, k=8)`.

Python's parser makes a syntax tree of it. Only the nodes that are named here are accepted.
"""

import ast
import re
from collections.abc import Callable
from difflib import get_close_matches
from itertools import zip_longest
from typing import Any, NamedTuple

from elor_dask.core.errors import ElorError, listing
from elor_dask.core.variables import BAGS, TAGS
from elor_dask.design.expression import DATE_PARTS, FUNCTIONS, Expression, Tree

SMOOTHS = ("s", "te", "re", *BAGS)
_LONGEST, _MOST_OPERATIONS = 500, 100  # these also bound the depth of a tree
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_PLAIN_NAME = r"[^\W\d][\w.]*"
# R's names may have dots or be Python's keywords, so each is replaced before Python sees it.
# So is a string, whose characters must stay as they are.
_WORD = re.compile(
    rf"`(?P<quoted>(?:[^`\\]|\\.)*)`|(?<![\w.])(?P<plain>{_PLAIN_NAME})"
    r"""|(?P<mark>["'])(?P<string>(?:(?!(?P=mark))[^\\]|\\.)*)(?P=mark)"""
)
_ESCAPES = {"t": "\t", "n": "\n"}
_ODD_NAME = "A column with an odd name goes in backticks, as in s(`odd name`)."


class _Signature(NamedTuple):
    example: str
    n_expressions: int = 1
    size: str = ""  # the name of its whole-number argument
    sizes: range = range(0)
    needs_size: bool = False


_TERMS = {
    "s": _Signature("s(x) or s(x, k=20)", 1, "k", range(2, 513)),
    "te": _Signature("te(a, b), te(a, b, k=8) or te(a, b, k=(8, 20))", 2, "k", range(2, 513)),
    "re": _Signature("re(g) or re(g, h)", 2),
    "poly": _Signature("poly(x, 2)", 1, "degree", range(1, 21), needs_size=True),
    "ns": _Signature("ns(x, 4)", 1, "df", range(1, 101), needs_size=True),
    "offset": _Signature("offset(x)"),
    "text": _Signature("text(c)"),
    "tags": _Signature('tags(c, "|"), with the separator in quotes'),
}
_INNER = ("I", "C", *FUNCTIONS, *DATE_PARTS)


class Call(NamedTuple):
    """`function` is one that makes a term of its own kind, or "" for a plain expression."""

    text: str
    function: str
    arguments: tuple[Expression, ...]
    size: tuple[int, ...] = ()
    separator: str = ""  # of tags

    @classmethod
    def of_variable(cls, name: str) -> "Call":
        return cls(name, "", (Expression(name, ("variable", name)),))

    @property
    def key(self) -> str:
        """The same for any two spellings of one call."""
        trees = [argument.tree for argument in self.arguments]
        return repr(
            (self.function, sorted(map(repr, zip_longest(trees, self.size))), self.separator)
        )

    @property
    def names(self) -> list[str]:
        return [name for argument in self.arguments for name in argument.inputs]

    def renamed(self, rename: Callable[[str], Any]) -> "Call":
        """With `rename(name)` in place of each variable's name."""

        def walk(tree: Tree) -> Tree:
            if tree[0] == "variable":
                return "variable", rename(tree[1])
            return tree if tree[0] == "number" else (tree[0], *map(walk, tree[1:]))

        arguments = (Expression(text, walk(tree)) for text, tree in self.arguments)
        return self._replace(arguments=tuple(arguments))


def quoted(name: str) -> str:
    """A variable's name as a formula must spell it."""
    if re.fullmatch(_PLAIN_NAME, name) and name != "auto":
        return name
    return "`" + re.sub(r"[`\\]", r"\\\g<0>", name) + "`"


def unescaped(name: str) -> str:
    return re.sub(r"\\([`\\])", r"\1", name)


def parse_call(text: str) -> Call:
    """An error says what is wrong, and leaves it to the caller to say where."""
    if len(text) > _LONGEST:
        raise ElorError(f"A call may have at most {_LONGEST} characters.")
    return _Reader(text).call()


class _Reader:
    def __init__(self, text: str) -> None:
        self.text, self.words = text, list[re.Match[str]]()
        self.source = _WORD.sub(self._placeholder, text).replace("^", "**")

    def _placeholder(self, word: re.Match[str]) -> str:
        self.words.append(word)
        return f"_{len(self.words) - 1}"

    def _name(self, placeholder: str) -> str:
        word = self.words[int(placeholder[1:])]
        if word["mark"]:
            raise ElorError(f"Only the separator of tags() goes in quotes. {_ODD_NAME}")
        return word["plain"] or unescaped(word["quoted"])

    def call(self) -> Call:
        try:
            node = ast.parse(self.source.replace("#", "?"), mode="eval").body  # no comments
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise ElorError("This is not a call such as log(x), I(x^2) or s(x).") from None
        if not isinstance(node, ast.Call) or (function := self._function(node)) not in _TERMS:
            return Call(self.text, "", (self._expression(node)._replace(text=self.text),))
        if function in BAGS:
            return self._bag(function, node)
        signature = _TERMS[function]
        if function == "re" and len(node.args) == 1:
            signature = signature._replace(n_expressions=1)
        expressions = node.args[: signature.n_expressions]
        sizes = node.args[signature.n_expressions :] + [named.value for named in node.keywords]
        if (
            len(expressions) < signature.n_expressions
            or not signature.needs_size <= len(sizes) <= bool(signature.size)
            or any(not k.arg or self._name(k.arg) != signature.size for k in node.keywords)
            or any(isinstance(size, ast.Name) for size in sizes)
        ):
            pair = " A pair of variables is te(a, b)." * (function == "s")
            raise ElorError(f"Write {function}() as in {signature.example}.{pair}")
        size = self._size(sizes[0], signature) if sizes else ()
        return Call(self.text, function, tuple(map(self._expression, expressions)), size)

    def _bag(self, function: str, node: ast.Call) -> Call:
        named = [k.value for k in node.keywords if k.arg and self._name(k.arg) == "sep"]
        given = [*node.args, *named]
        words = [self.words[int(one.id[1:])] for one in given if isinstance(one, ast.Name)]
        has_each = len(words) == len(node.args) + len(node.keywords) == 1 + (function == TAGS)
        if not has_each or not node.args or not all(word["string"] for word in words[1:]):
            raise ElorError(f"Write {function}() as in {_TERMS[function].example}.")
        written = "".join(word["string"] for word in words[1:])
        separator = re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[1]), written)
        return Call(self.text, function, (self._expression(given[0]),), separator=separator)

    def _function(self, node: ast.Call) -> str:
        name = self._name(node.func.id) if isinstance(node.func, ast.Name) else ""
        if name in _TERMS or name in _INNER:
            return name
        known = [*_TERMS, *_INNER]
        close = ["C"] if name.endswith("factor") else get_close_matches(name, known, 1)
        raise ElorError(
            f"There is no function {name!r}. "
            + (f"Did you mean {close[0]}()? " if close else "")
            + f"The functions are {listing(known, len(known))}."
        )

    def _size(self, node: ast.expr, signature: _Signature) -> tuple[int, ...]:
        each = node.elts if isinstance(node, ast.Tuple) else [node] * signature.n_expressions
        sizes: list[Any] = [getattr(one, "value", None) for one in each]
        allowed = signature.sizes
        if len(sizes) != signature.n_expressions or any(
            type(size) is not int or size not in allowed for size in sizes
        ):
            raise ElorError(
                f"{signature.size} must be a whole number from {allowed[0]} to {allowed[-1]}, as "
                f"in {signature.example}."
            )
        return tuple(sizes)

    def _expression(self, node: ast.expr) -> Expression:
        operations = ast.BinOp, ast.UnaryOp, ast.Call
        if sum(isinstance(part, operations) for part in ast.walk(node)) > _MOST_OPERATIONS:
            raise ElorError(f"A call may have at most {_MOST_OPERATIONS} operations.")
        tree = self._tree(node)
        written = ast.get_source_segment(self.source, node) or ""
        text = re.sub(r"(?<![\w.])_\d+", lambda found: self.words[int(found[0][1:])][0], written)
        if not (expression := Expression(text, tree)).inputs:
            raise ElorError(f"{text} names no column.")
        return expression._replace(text=tree[1]) if tree[0] == "variable" else expression

    def _tree(self, node: ast.expr) -> Tree:
        match node:
            case ast.Name(placeholder):
                return "variable", self._name(placeholder)
            case ast.Constant(int() | float() as value) if abs(value) < 1e300:
                return "number", float(value)
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return _OPERATORS[type(operator)], self._tree(left), self._tree(right)
            case ast.UnaryOp(ast.USub(), operand):
                return "negative", self._tree(operand)
            case ast.UnaryOp(ast.UAdd(), operand):
                return self._tree(operand)
            case ast.Call():
                return self._inner_call(node)
        raise ElorError(f"A call takes only columns, numbers and + - * / ^. {_ODD_NAME}")

    def _inner_call(self, node: ast.Call) -> Tree:
        if (function := self._function(node)) in _TERMS:
            raise ElorError(f"{function}() is a term of its own, and cannot go inside a call.")
        if len(node.args) != 1 or node.keywords:
            raise ElorError(f"{function}() takes one argument, as in {function}(x).")
        argument = self._tree(node.args[0])
        return argument if function == "I" else (function, argument)
