"""Find the groups that new rows have, and make room for them in the design and in the past."""

from dataclasses import replace
from functools import partial

import numpy as np

from elor_dask.core.information import Information
from elor_dask.core.sampling import Labelled
from elor_dask.design.design import Design
from elor_dask.design.expression import Expression
from elor_dask.design.groups import GroupEffect
from elor_dask.design.growth import Grown, Growth
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.formula.terms import TermMaker, check_groups
from elor_dask.model.past import PastLoss, PastRows

Keys = dict[int, np.ndarray]  # of the groups, by the index of their term


def with_new_groups(
    design: Design, past: PastRows, new: TrainingData, growth: Growth
) -> tuple[Design, PastRows]:
    """The earlier rows say nothing of a new group, so it starts at 0, with no curvature."""
    if not design.smooths:
        return design, past
    wanted = {
        index: tuple(margin.expression for margin in term.margins)
        for index, term in enumerate(design.terms)
        if isinstance(term, GroupEffect)
    }
    maker = TermMaker(new.rows.layout.variables_or_numbers, new.stats, False)
    for expression in (expression for each in wanted.values() for expression in each):
        maker.check_exact(expression.tree)
    keys = new.summed(partial(_keys, growth, wanted), _merged) if wanted else {}
    grown = [growth.grown(term, keys.get(index)) for index, term in enumerate(design.terms)]
    for term, _ in grown:
        if isinstance(term, GroupEffect):
            check_groups(term.label, term.n_groups)
    assert past.members
    members, single = (own and _widened(own, design, grown) for own in (past.members, past.single))
    terms = tuple(term for term, _ in grown)
    return replace(design, terms=terms), replace(past, members=members, single=single)


def _keys(growth: Growth, wanted: dict[int, tuple[Expression, ...]], rows: Labelled) -> Keys:
    return {index: growth.groups(expressions, rows.X) for index, expressions in wanted.items()}


def _merged(left: Keys, right: Keys) -> Keys:
    return {index: np.union1d(keys, right[index]) for index, keys in left.items()}


def _widened(loss: PastLoss, design: Design, grown: list[Grown]) -> PastLoss:
    """A term that grows has a mode for each column."""
    each, size = [np.arange(design.dense.width)], design.dense.width
    for before, (term, places) in zip(
        design.smooths, grown[len(design.dense.terms) :], strict=True
    ):
        n_modes = before.prior().penalties.shape[1] if places is None else len(term.origin)
        each.append(size + (np.arange(n_modes) if places is None else places))
        size += n_modes
    n_cuts = loss.center.shape[1] - sum(map(len, each))
    places = np.concatenate([*each, size + np.arange(n_cuts)])

    def spread(values: np.ndarray) -> np.ndarray:
        wider = np.zeros((len(values), size + n_cuts))
        wider[:, places] = values
        return wider

    def matrices(own: Information) -> Information:
        return Information(places[own.index], own.block, spread(own.diagonal))

    return replace(
        loss,
        center=spread(loss.center),
        gradient=spread(loss.gradient),
        hessian=matrices(loss.hessian),
        meat=loss.meat and matrices(loss.meat),
    )
