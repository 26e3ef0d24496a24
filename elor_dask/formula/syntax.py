"""A formula's text as a list of products of calls.

formulaic supplies the tokens and the algebra of `+ - * : / .`, and nothing else. It is never asked
to evaluate anything.
"""

import math
import operator
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial, reduce
from itertools import combinations
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos import tokenize
from formulaic.parser.types import Operator, OrderedSet, Token

from elor_dask.core.errors import ElorError, listing
from elor_dask.core.variables import BAGS
from elor_dask.formula.bars import without_bars
from elor_dask.formula.calls import SMOOTHS, Call, parse_call, unescaped

Product = tuple[Call, ...]  # one term, such as `a` or `a:log(b)`

_MOST_TERMS = 10_000
_LONGEST = 200_000  # characters
_AROUND = 40  # characters shown on each side of a fault
_ARITHMETIC = "Arithmetic goes inside I(), as in I(2 * x) or I(x^2)."
_NO_TERMS = "The formula has no terms. Write some, as in 's(age) + country', or auto."


@dataclass(frozen=True, eq=False)
class Formula:
    """`tokens` are those of the right side, and `calls` has the call of each that is an operand."""

    text: str
    target: str | None
    tokens: list[Token]
    calls: dict[int, Call]

    @classmethod
    def parse(cls, text: str) -> "Formula":
        """Refuses all that is wrong whatever the data."""
        if len(text) > _LONGEST:
            raise ElorError(f"A formula may have at most {_LONGEST:,} characters. Use '.' or auto.")
        try:
            tokens = list(tokenize(text))
        except FormulaicError as error:
            raise _from_formulaic(error) from None
        target, tokens = _split(tokens)
        formula = cls(text, target, tokens, dict(_calls(tokens)))
        formula.products(["a column"])
        return formula

    @property
    def is_auto(self) -> bool:
        return [token.token for token in self.tokens] == ["auto"] and not _is_quoted(self.tokens[0])

    @property
    def is_smooth(self) -> bool:
        """Whether some term's smoothness is to be chosen from the data."""
        products = self.products(["a column"])
        return self.is_auto or any(product[0].function in SMOOTHS for product in products)

    def columns(
        self, offered: Sequence[str], also: Sequence[str] = (), target: str | None = None
    ) -> list[str]:
        """Those that the terms read, in order. An unknown name is refused.

        `.` and auto stand for the `offered` columns, and the others must be named.
        """
        target = target or (self.target and spelling(self.target, [*offered, *also]))
        offered = [name for name in offered if name != target]
        if self.is_auto:
            return offered
        known = [name for name in (*offered, *also) if name != target]
        nameable = [*known, target] if target else known  # `. - y` names the target
        for call in self.calls.values():
            for name in call.names:
                if spelling(name, nameable) not in nameable:
                    close = get_close_matches(name, known, 1)
                    hint = f"Did you mean {close[0]!r}? " if close else ""
                    if name.lower() == "auto":
                        hint = "To have a formula written for you, give auto alone. "
                    if call.function in BAGS and not close:
                        hint = f"A dataset store has it only if ingested with --{call.function}. "
                    problem = f"There is no column {name!r} to predict from. {hint}"
                    problem += f"The columns are {listing(known, 20)}."
                    if not hint:
                        problem += " Those of weights, of groups or in --drop cannot be terms."
                    raise self.error(call, problem)
        products = self.products(offered, nameable[len(offered) :])
        used = {name: call for product in products for call in product for name in call.names}
        if not used:
            raise ElorError(
                "The formula uses no column. Add a term, as in 's(age) + country'. To test a model "
                "against y ~ 1, give that model alone to compare."
            )
        if target and target in used:
            raise self.error(used[target], f"{target!r} is the target, so it cannot be a term too.")
        # A column that is subtracted stays if, without it, its name would be taken for another's.
        written = {name for call in self.calls.values() for name in call.names}
        mistakable = {name for name in written if spelling(name, list(used)) in used}
        return [name for name in known if name in used or name in mistakable]

    def shrunken(self, columns: Sequence[str]) -> tuple[str, ...]:
        """Those of its `columns` that are only in smooth terms."""
        calls = [] if self.is_auto else [call for each in self.products(columns) for call in each]
        plain = {name for call in calls if call.function not in SMOOTHS for name in call.names}
        return tuple(name for name in columns if name not in plain)

    def groups(self, columns: Sequence[str]) -> tuple[str, ...]:
        """Those of its `columns` that are only ever the ids of a group effect."""
        calls = [] if self.is_auto else [call for each in self.products(columns) for call in each]
        uses = [(call.function, one) for call in calls for one in call.arguments]
        ids = {
            one.tree[1] for function, one in uses if (function, one.tree[0]) == ("re", "variable")
        }
        others = {
            name
            for function, one in uses
            if (function, one.tree[0]) != ("re", "variable")
            for name in one.inputs
        }
        return tuple(name for name in columns if name in ids - others)

    def bags(self, columns: Sequence[str]) -> dict[str, str]:
        """Those of its `columns` that are split into tokens, each with its separator or ""."""
        found: dict[str, str] = {}
        for call, *_ in [] if self.is_auto else self.products(columns):
            name = call.names[0]
            if call.function in BAGS and found.setdefault(name, call.separator) != call.separator:
                raise self.error(call, f"{name!r} is split in two ways. Keep one, or copy it.")
        return found

    def products(self, offered: Sequence[str], also: Sequence[str] = ()) -> list[Product]:
        """The terms, in R's order: first all single calls, then products of two, and so on."""
        known = [*offered, *also]
        calls = {call.key: call for call in map(Call.of_variable, offered)}
        # Beside text(c) or re(g), `.` stands for the other columns.
        own = [c for c in self.calls.values() if c.function in (*BAGS, "re") and len(c.names) == 1]
        taken = {spelling(call.names[0], known) for call in own}
        others = [key for key, call in calls.items() if call.text not in taken]
        context = {"__formulaic_variables_available__": others}
        context["__formulaic_variables_used_lhs__"] = []
        tokens = list(self.tokens)
        for place, written in self.calls.items():
            call = written.renamed(lambda name: spelling(name, known))
            calls.setdefault(call.key, call)
            tokens[place] = tokens[place].copy_with_attrs(token=call.key, kind=Token.Kind.NAME)
        parser = DefaultFormulaParser(feature_flags=set())
        try:
            tree = parser.get_ast_from_tokens(tokens, context=context)
            if tree is None:
                raise ElorError(_NO_TERMS)
            _limit_terms(tree, len(offered))
            terms = parser.get_terms_from_ast(tree, context=context).root
        except FormulaicError as error:
            raise _from_formulaic(error) from None
        products = []
        for term in terms:
            if [factor.expr for factor in term.factors] == ["1"]:  # the thresholds stand for it
                continue
            if numbers := [factor for factor in term.factors if factor.expr not in calls]:
                raise _at(numbers[0].token, _ARITHMETIC)
            products.append(self._checked(tuple(calls[factor.expr] for factor in term.factors)))
        # s(x) holds the slope or the dummies of x, which beside it would mean nothing.
        held = {c._replace(function="", size=()).key for c, *_ in products if c.function == "s"}
        return sorted((p for p in products if len(p) > 1 or p[0].key not in held), key=len)

    def _checked(self, product: Product) -> Product:
        for call in product if len(product) > 1 else ():
            if call.function in (*SMOOTHS, "offset"):
                cure = " A curve for each group is te(x, group)." * (
                    call.function not in (*BAGS, "offset")
                )
                raise self.error(call, f"{call.function}() cannot be in an interaction.{cure}")
        return product

    def error(self, call: Call, problem: str) -> ElorError:
        """One that points at the call, unless that came from a `.`."""
        places = [place for place, own in self.calls.items() if own.text == call.text]
        return _at(self.tokens[places[0]], problem) if places else ElorError(problem)


def spelling(name: str, known: Sequence[str]) -> str:
    """The data's own spelling of a name, where it differs only in letter case or padding."""
    if name in known:
        return name
    alike = [own for own in known if own.strip().casefold() == name.strip().casefold()]
    return alike[0] if len(alike) == 1 else name


def _split(tokens: list[Token]) -> tuple[str | None, list[Token]]:
    """The target's name, and the tokens of the right side."""
    target = None
    for place, token in enumerate(tokens):
        if token.kind is Token.Kind.OPERATOR and token.token.startswith("~"):
            if place > 1 or (place and tokens[0].kind is not Token.Kind.NAME):
                raise _at(token, "The left of ~ may have only the name of the target.")
            target = unescaped(tokens[0].token) if place else None
            sign = [token.copy_with_attrs(token=token.token[1:])] if token.token[1:] else []
            tokens = sign + tokens[place + 1 :]
            break
    if not tokens:
        raise ElorError(_NO_TERMS)
    tokens = without_bars(tokens, _at)
    for place, token in enumerate(tokens):
        is_order = place > 0 and tokens[place - 1].token.startswith(("^", "**"))
        if token.token == "." and not _is_quoted(token):
            tokens[place] = token.copy_with_attrs(kind=Token.Kind.OPERATOR)
        elif token.kind is Token.Kind.VALUE and not is_order:
            if token.token[0] in "'\"":
                raise _at(token, "A column with an odd name goes in backticks, as in `odd name`.")
            if token.token not in ("0", "1"):
                raise _at(token, _ARITHMETIC)
            tokens[place] = token.copy_with_attrs(token="1")  # thresholds cannot be left out
        elif token.kind is Token.Kind.OPERATOR and token.token == "in":
            raise _at(token, "There is no %in% operator. Write x:g, or g / x.")
    return target, tokens


def _is_quoted(token: Token) -> bool:
    return token.source is not None and token.source[token.source_start or 0] == "`"


def _calls(tokens: list[Token]) -> Iterator[tuple[int, Call]]:
    for place, token in enumerate(tokens):
        if token.kind is Token.Kind.NAME:
            yield place, Call.of_variable(unescaped(token.token))
        elif token.kind is Token.Kind.PYTHON:
            try:
                yield place, parse_call(token.token)
            except ElorError as error:
                raise _at(token, error.args[0]) from None


def _limit_terms(tree: Any, n_offered: int) -> None:
    """Bound the number of terms before they are listed, since `(.)^9` could take for ever."""
    nodes, counts = [tree], {}
    for node in nodes:
        nodes += getattr(node, "args", [])
    for node in reversed(nodes):
        if isinstance(node, Token):
            counts[id(node)] = 1
            continue
        symbol, each = node.operator.symbol, [counts[id(branch)] for branch in node.args]
        count = sum(each) if each else n_offered
        if symbol in ("^", "**"):
            if isinstance(node.args[0], Token):  # R takes x^2 for x, which nobody means
                raise _at(node.args[0], "A power of a column goes inside I(), as in I(x^2).")
            order = _order(node.args[1])
            count = sum(math.comb(each[0], size + 1) for size in range(order))
            node.operator = Operator(
                symbol,
                arity=2,
                precedence=node.operator.precedence,
                to_terms=partial(_power, order),
            )
        elif symbol in ("*", ":"):
            count = each[0] * each[1] + count * (symbol == "*")
        counts[id(node)] = count
        if count > _MOST_TERMS:
            raise ElorError(f"The formula has over {_MOST_TERMS:,} terms. Use fewer interactions.")


def _order(node: Any) -> int:
    """The number to the right of `^`."""
    is_number = isinstance(node, Token) and node.kind is Token.Kind.VALUE
    if is_number and re.fullmatch("[1-9][0-9]?", node.token):
        return int(node.token)
    problem = "The order after ^ must be from 1 to 99, as in (a + b + c)^2. A power is I(x^2)."
    raise _at(node, problem) if isinstance(node, Token) else ElorError(problem)


def _power(order: int, terms: Any, _: Any) -> Any:
    """All products of up to `order` terms. formulaic would list each in every permutation."""
    groups = (group for size in range(order) for group in combinations(terms, size + 1))
    return OrderedSet(reduce(operator.mul, group) for group in groups)


def _at(token: Token, problem: str) -> ElorError:
    start, stop = token.source_start or 0, (token.source_end or 0) + 1
    return _pointing(token.source or "", start, stop, problem)


def _pointing(text: str, start: int, stop: int, problem: str) -> ElorError:
    first = max(0, start - _AROUND)
    shown = re.sub(r"\s", " ", text[first : stop + _AROUND])
    marks = " " * (start - first) + "^" * (stop - start)
    return ElorError(f"In the formula: {problem}\n    {shown}\n    {marks}")


def _from_formulaic(error: Exception) -> ElorError:
    """Its message ends with the formula, in which the fault lies between two marks."""
    problem, _, marked = re.sub(r"\x1b\[[\d;]*m", "", str(error)).partition("\n\n")
    # Operands reach formulaic under their keys, which mean nothing to the user.
    problem = re.sub(r" between .*", ", such as +.", problem, flags=re.DOTALL)
    problem = problem.replace("context marker", "bracket").replace("insuffient", "too few")
    if "⧛" not in marked:
        return ElorError(f"In the formula: {problem}")
    text = marked.replace("⧛", "").replace("⧚", "")
    return _pointing(text, marked.index("⧛"), marked.index("⧚") - 1, problem)
