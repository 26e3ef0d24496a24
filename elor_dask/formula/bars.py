"""lme4's way to write random intercepts, such as `(1|g)`, which formulaic does not know."""

from collections.abc import Callable

from formulaic.parser.types import Token

from elor_dask.core.errors import ElorError
from elor_dask.formula.calls import quoted, unescaped

_FORMS = (
    "A random intercept is written (1|g), (1|g:h), (1|g/h) or re(g). Random slopes are not "
    "supported; a shrunken curve for each group is te(x, g)."
)


def without_bars(tokens: list[Token], error_at: Callable[[Token, str], ElorError]) -> list[Token]:
    """With calls of re() inside each such bracket."""
    tokens = list(tokens)
    bars = [i for i, t in enumerate(tokens) if t.kind is Token.Kind.OPERATOR and "|" in t.token]
    for bar in reversed(bars):
        marks = "".join(map(_mark, tokens[max(bar - 2, 0) : bar + 5]))
        form = next((f for f in ("(1|g)", "(1|g:g)", "(1|g/g)") if marks.startswith(f)), None)
        if form is None:
            raise error_at(tokens[bar], _FORMS)
        end = bar + len(form) - 3
        operands = tokens[bar + 1 : end : 2]
        names = [
            quoted(unescaped(t.token)) if t.kind is Token.Kind.NAME else t.token for t in operands
        ]
        calls = [
            token.copy_with_attrs(token=f"re({', '.join(names[: n + 1])})", kind=Token.Kind.PYTHON)
            for n, token in enumerate(operands)
        ]
        plus = tokens[bar].copy_with_attrs(token="+")
        tokens[bar - 1 : end] = [calls[0], plus, calls[1]] if "/" in form else calls[-1:]
    return tokens


def _mark(token: Token) -> str:
    """One character for each token."""
    if token.kind in (Token.Kind.NAME, Token.Kind.PYTHON):
        return "g"
    return token.token if len(token.token) == 1 else "?"
