"""The weighted cross-products of a design with smooth terms, on rows that are held in memory.

They are taken for two terms at a time and carried to the modes at once, so no matrix ever has a row
for every column.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from elor_dask.core.information import Information
from elor_dask.core.losses import Curvature
from elor_dask.design.compiled.sparse import cross_products
from elor_dask.design.matrix import SplitMatrix
from elor_dask.design.priors import Priors
from elor_dask.design.sampled_curvature import lacking
from elor_dask.design.sparse import SparseBlock, in_lanes

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]  # like `map`, or in threads


@dataclass(frozen=True, eq=False)
class CrossProducts:
    """Batches of rows, each with a form over its scores and thresholds.

    exact: if the rows are a sample, the (members, columns) diagonal over all the rows. It fills in
        for the rare values that the sample lacks.
    """

    priors: Priors
    matrices: Sequence[SplitMatrix]
    forms: Sequence[Curvature]
    map: Map
    exact: np.ndarray | None = None

    def information(self, choose: Callable[[np.ndarray], np.ndarray]) -> Information:
        """`choose` gives the modes of the block, from the diagonal."""
        priors, border = self.priors, self._border()
        own = list(self.map(self._within, range(len(priors.terms))))
        diagonal = np.zeros(priors.free.shape)
        diagonal[:, priors.unpenalised] = np.diagonal(border[..., priors.unpenalised], 0, 1, 2)
        for span, found in zip(priors.modes, own, strict=True):
            diagonal[:, span] = found if found.ndim == 2 else np.diagonal(found, 0, 1, 2)
        index = choose(diagonal)
        block = np.zeros((len(diagonal), len(index), len(index)))
        places = [slice(*np.searchsorted(index, [span.start, span.stop])) for span in priors.modes]
        bases = {}
        for term, (place, span) in enumerate(zip(places, priors.modes, strict=True)):
            if len(kept := index[place] - span.start):
                block[:, place, place] = own[term][:, kept[:, None], kept]
                bases[term] = np.asarray(priors.terms[term].basis)[:, kept]

        def fill(a: int) -> None:
            earlier = [b for b in bases if b < a]
            for b, products in zip(earlier, self._with_each(a, earlier), strict=True):
                between = self._in_modes(products, bases[a], bases[b])
                block[:, places[a], places[b]] = between
                block[:, places[b], places[a]] = between.swapaxes(1, 2)

        list(self.map(fill, list(bases)[:0:-1]))
        edge = np.searchsorted(index, priors.unpenalised)
        block[:, edge], block[:, :, edge] = border[..., index], border[..., index].swapaxes(1, 2)
        return Information(index, block, diagonal)

    @cached_property
    def _weights(self) -> np.ndarray:
        return in_lanes(np.hstack([form.scores for form in self.forms]))

    @cached_property
    def _blocks(self) -> dict[int, SparseBlock]:
        """Of each narrow term, on all the rows."""
        return {
            term: SparseBlock.stacked([matrix.blocks[term] for matrix in self.matrices])
            for term, is_narrow in enumerate(self.priors.are_narrow)
            if is_narrow
        }

    def _with_each(self, term: int, others: list[int]) -> Iterator[np.ndarray]:
        """Rows that are sorted by the term's columns fill the result in order, within the cache."""
        block = self._blocks[term]
        order = np.argsort(block.index[0].astype(np.int16), kind="stable")
        left, weights = block.take(order), self._weights.take(order, axis=0)
        return (cross_products(left, self._blocks[other].take(order), weights) for other in others)

    def _in_modes(self, products: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """(members, left modes, right modes), from (left columns, right columns, lanes)."""
        half = np.tensordot(left, products, (0, 0)).transpose(2, 0, 1)[: len(self.priors.free)]
        return np.ascontiguousarray(half) @ right

    def _within(self, term: int) -> np.ndarray:
        """One term's products with itself, or for a wide term, only their diagonal."""
        basis, columns = self.priors.terms[term].basis, self.priors.columns[term]
        if basis is None and self.exact is not None:
            return self.exact[:, columns]
        if basis is None:
            pairs = zip(self.matrices, self.forms, strict=True)
            return np.sum([m.blocks[term].squared().gradient(form.scores) for m, form in pairs], 0)
        block, each = self._blocks[term], np.arange(len(basis))
        products = cross_products(block, block, self._weights)
        added = self._lacking(products[each, each].T, columns)
        products[each, each, : len(added)] += added.T
        return self._in_modes(products, basis, basis)

    def _lacking(self, sampled: np.ndarray, columns: slice) -> np.ndarray:
        if self.exact is None:
            return 0 * sampled
        return lacking(self.exact[:, columns], sampled[: len(self.exact)])

    def _border(self) -> np.ndarray:
        """(members, unpenalised modes, all modes). It is 0 at wide terms, which no block has."""
        p = self.priors.n_dense

        def of_batch(number: int) -> np.ndarray:
            matrix, form = self.matrices[number].only(self.priors.are_narrow), self.forms[number]
            each = [matrix.gradient(form.scores * column)[:, None] for column in matrix.columns.T]
            on_columns = np.concatenate([*each, mixed := matrix.gradient(form.mixed)], axis=1)
            on_cuts = np.concatenate([mixed[..., :p].swapaxes(1, 2), form.thresholds], axis=1)
            return np.concatenate([on_columns, on_cuts], axis=2)

        border: Any = sum(self.map(of_batch, range(len(self.matrices))))
        each = np.arange(p)
        border[:, each, each] += self._lacking(border[:, each, each], slice(p))
        whole = np.zeros((*border.shape[:2], len(self.priors.narrow_columns)))
        whole[..., self.priors.narrow_columns] = border
        return self.priors.to_modes(whole)
