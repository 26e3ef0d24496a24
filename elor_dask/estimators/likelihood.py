"""What a base model offers for tests and for choosing among models."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import pandas as pd

from elor_dask.core.errors import ElorError
from elor_dask.inference.hypotheses import covariance_table, wald_tests
from elor_dask.inference.likelihood import (
    criteria,
    require_likelihood,
    why_no_criteria,
    why_no_likelihood,
)
from elor_dask.model.model import Predictor
from elor_dask.store.model import Provenance


class NotAvailableError(ElorError, AttributeError):
    """It gives the reason, and `hasattr` is false."""


class HasLikelihood(ABC):
    _provenance: Provenance

    @property
    @abstractmethod
    def _model(self) -> Predictor: ...

    @property
    def loglik_(self) -> float:
        """The log-likelihood of the training rows, without any penalty."""
        if reason := why_no_likelihood(self._model):
            raise NotAvailableError(reason)
        return require_likelihood(self._model).value

    @property
    def aic_(self) -> float:
        """Akaike's criterion. Lower is better. Penalised terms count their effective size."""
        return self._criterion("aic")

    @property
    def bic_(self) -> float:
        """Schwarz's criterion, which charges log(rows) for a parameter where AIC charges 2."""
        return self._criterion("bic")

    def _criterion(self, name: str) -> float:
        if reason := why_no_criteria(self._model):
            raise NotAvailableError(reason)
        return criteria(self._model)[name]

    def vcov(self) -> pd.DataFrame:
        """The covariance of the coefficients and thresholds, in the order of `summary()`."""
        return covariance_table(self._model)

    def wald_test(
        self, term: str | Sequence[str] | None = None, *, hypothesis: str = "zero"
    ) -> pd.DataFrame:
        """Test that all of a term's coefficients are 0, with the model's kind of standard errors.

        With `hypothesis="equal"`, test that those of a `nominal` term are the same at every cut,
        which is to say that its slopes are parallel.

        `term` is a term of the formula, a column of X, or one coefficient. A list is tested
        jointly, and None gives a row for each term. A row with a `note` may have no test.

        Columns: `term`, `statistic`, `df`, `p_value` and `note`.
        """
        return wald_tests(self._model, self._provenance.encoding, term, hypothesis)
