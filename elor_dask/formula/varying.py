"""The formulas of `nominal=` and `scale=`, and the terms that they make beside the score's."""

from collections.abc import Mapping, Sequence

import numpy as np

from elor_dask.core.errors import ElorError
from elor_dask.design.design import TermSpec
from elor_dask.design.expression import Expression
from elor_dask.design.varying import Cuts
from elor_dask.formula.syntax import Formula, Product
from elor_dask.formula.terms import TermMaker, check_width


def check_formulas(score: str, varying: Mapping[str, str]) -> None:
    """Refuses all that is wrong whatever the data. `varying` has each argument's text."""
    for name, text in {"formula": score, **varying}.items():
        try:
            formula = Formula.parse(text)
        except ElorError as error:
            raise ElorError(f"In {name}=: {error.args[0]}") from None
        if formula.is_smooth:
            raise ElorError(
                f"A model with nominal= or scale= takes only unpenalised terms, and {name}= has "
                "auto, s(), te(), re(), text() or tags(). Write ns(x, 4) for s(x), and a * b for "
                "te(a, b)."
            )
        if name == "formula":
            continue
        products = formula.products(["a column"])
        if formula.target or not products or any(p[0].function == "offset" for p in products):
            raise ElorError(
                f"{name}= takes some terms, with no target and no offset(), as in "
                f"{name}='country + age'. It is {text!r}."
            )


def varying_specs(
    maker: TermMaker, products: Mapping[str, Sequence[Product]], cuts: Sequence[str]
) -> list[TermSpec]:
    """From the `products` of formula, nominal and scale. Offsets come last.

    A term that is nominal leaves the score, since its shifts can do all that its slopes did.
    """
    score, nominal, scale = (
        maker.unchecked_specs(products.get(name, ())) for name in ("formula", "nominal", "scale")
    )
    for name, specs in (("nominal", nominal), ("scale", scale)):
        if name in products and not specs:
            raise ElorError(f"No term of {name}= varies in these rows. Leave it out.")
    moved = [_identity(spec) for spec in nominal]
    specs = [spec for spec in score if spec.kind == "offset" or _identity(spec) not in moved]
    each_cut = Cuts(Expression("", ("number", 1)), np.ones(len(cuts)), np.array(cuts))
    for spec in nominal:
        margins, calls = (*spec.options["margins"], each_cut), [*spec.options["calls"], ""]
        specs.append(_as("nominal", spec, margins=margins, calls=calls))
    specs += [_as("scale", spec) for spec in scale]
    check_width(specs)
    return sorted(specs, key=lambda spec: spec.kind == "offset")


def _identity(spec: TermSpec) -> list[str]:
    """The same for any two spellings of one term."""
    margins = spec.options["margins"]
    return sorted(repr((type(m), m.expression.tree, len(m.fill))) for m in margins)


def _as(kind: str, spec: TermSpec, **options: object) -> TermSpec:
    label = f"{kind}({spec.options['label']})"
    return TermSpec(kind, spec.inputs, spec.options | options | {"label": label})
