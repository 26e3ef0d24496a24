"""What every estimator shares. Predicting on data in memory needs no Dask, so the methods that do
need it import their modules when they are called.
"""

from abc import ABC, abstractmethod
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError

from elor_dask.core.decisions import as_decision
from elor_dask.estimators.inputs import encoded, on_checked_rows
from elor_dask.estimators.interpretation import Interpretable
from elor_dask.estimators.survey import Sampled
from elor_dask.execution.blocks import is_in_memory
from elor_dask.inference.terms import term_table
from elor_dask.model.model import Model, Predictor
from elor_dask.model.settings import Settings
from elor_dask.model.varying import thresholds_cross
from elor_dask.store.model import Provenance, check_storable, write_model
from elor_dask.store.reading import Location
from elor_dask.tables.crossing import noticing_crossed
from elor_dask.tables.encoding import Encoding
from elor_dask.tables.unseen import noticing_unseen

if TYPE_CHECKING:
    from elor_dask.fitting.stream import Stream

COLUMN_ARGUMENTS = ("missing", "max_categories", "reference", "categorical")


def as_seed(random_state: Any) -> Any:
    if random_state is None:
        random_state = np.random.default_rng()
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31 - 1))
    return random_state


class OrdinalEstimator(Interpretable, ClassifierMixin, BaseEstimator, ABC):
    """The methods that `ELOR` and the base models have in common."""

    decision: Any
    # `fit` and `load` set `_fitted`. In a stream it is None, and `_stream` has the model.
    _fitted: Predictor | None
    _stream: "Stream | None"
    _provenance: Provenance

    @abstractmethod
    def _settings(self) -> Settings: ...

    @abstractmethod
    def _arguments(self) -> dict[str, Any]:
        """`levels` and the column options, which are not part of the settings."""

    @property
    def _classifier(self) -> Any:
        """Another library's classifier, if that is what the members are."""
        return None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        strata: Any = None,
        fpc: Any = None,
    ) -> Self:
        """Fit on NumPy, SciPy, pandas, Dask or zarr data, on the active Dask scheduler.

        Rows whose label is missing are left out. `groups` gives each row's cluster, for
        cluster-robust standard errors, or in two columns, its two-way clusters. `y` may be left
        out if a formula names it in a frame.

        A survey design adds each row's stratum in `strata`, and in `fpc`, the number of clusters in
        that stratum's population or the share that was sampled. Weights are then sampling weights,
        and tests and intervals use Student's t with `design_df_` degrees of freedom.
        """
        from elor_dask.estimators.training import fit

        fit(self, X, y, sample_weight, Sampled(groups, strata, fpc))
        return self

    def partial_fit(
        self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Learn from one more batch of rows, which may lack some levels.

        On a fitted or loaded model, it continues from the stored optimum and curvature, and reads
        only the new rows.

        On a new estimator, the first batch fixes the encoding and the settings, so shuffle the
        rows. Unless `levels` is set, give all labels as `classes` with that batch.
        """
        from elor_dask.estimators.training import partial_fit

        partial_fit(self, X, y, classes, sample_weight)
        return self

    def _describe(
        self, levels: np.ndarray, features: tuple[str, ...], provenance: Provenance
    ) -> None:
        """Set the attributes that are known from the first batch, before there is a model."""
        self._provenance, self._feature_names = provenance, features
        self.levels_, self.classes_ = levels, np.sort(levels)
        encoding = Encoding.from_json(provenance.encoding) if provenance.encoding else None
        columns = (encoding.matrix_columns or encoding.columns) if encoding else features
        self.n_features_in_ = provenance.sparse_columns or len(columns)
        self.encoded_features_ = np.array(features, dtype=object)
        self.__dict__.pop("feature_names_in_", None)
        if provenance.named and list(columns) != list(map(str, range(len(columns)))):
            self.feature_names_in_ = np.array(columns, dtype=object)

    def _adopt(
        self, model: Predictor, provenance: Provenance, stream: "Stream | None" = None
    ) -> Self:
        """Become the fitted estimator of this model."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)  # an earlier fit may have been of another kind
        self._describe(model.levels, model.feature_names, provenance)
        self._fitted, self._stream = model, stream
        self.n_passes_, self.converged_ = model.record.n_passes, model.record.converged
        self.history_ = model.record.history
        if model.record.survey:
            self.design_df_ = model.record.survey.df
        if provenance.candidates is not None:
            self.candidates_ = pd.DataFrame(provenance.candidates)
        if not isinstance(model, Model):
            self.estimators_ = vars(model)["classifiers"]
            return self
        members = model.settings.scheme.public
        self.thresholds_ = model.thresholds[members]
        if kernel := model.design.kernel:
            self.landmarks_ = kernel.landmarks + model.features.center
            self.landmark_coef_, self.gamma_ = model.coef[members], kernel.gamma
            self.effective_rank_ = kernel.rank
            return self
        names, (coef_se, thresholds_se) = (
            model.design.names(model.feature_names),
            model.standard_errors,
        )
        self.encoded_features_ = np.array(names, dtype=object)
        self.coef_, self.coef_se_ = (each[members, : len(names)] for each in (model.coef, coef_se))
        self.thresholds_se_ = thresholds_se[members]
        if model.term_fits:
            self.formula_, self.terms_ = model.formula, term_table(model)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_passes_")

    @property
    def _model(self) -> Any:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call fit, or call partial_fit "
                "until it has seen two levels."
            )
        model = self._fitted or (self._stream.model if self._stream else None)
        assert model is not None
        # The decision rule is no part of the fit, so changing it needs no new one.
        return model.deciding_by(as_decision(self.decision, len(model.levels)))

    def _map(self, function: Any, X: Any) -> Any:
        """`function(model, rows)` on all of X: at once if it is in memory, and otherwise lazily."""
        model = self._model
        X, layout = encoded(X, model.feature_names, self._provenance, type(self).__name__)
        if isinstance(model, Model):
            layout = noticing_unseen(layout, model.terms, self._provenance.missing == "error")
        if function is not thresholds_cross:
            layout = noticing_crossed(layout, model)
        if is_in_memory(X):
            return on_checked_rows(partial(function, model), layout, X)
        from elor_dask.estimators.lazy import map_rows
        from elor_dask.execution.compiling import worth_compiling

        return map_rows(partial(function, model.compiled_if(worth_compiling(*X.shape))), X, layout)

    def predict(self, X: Any) -> Any:
        """The label that `decision` picks for each row. Lazy input gives a Dask array.

        Here and wherever a frame is taken, X may be one row as a dict, or a list of such dicts.
        """
        return self._map(_labels, X)

    def predict_level_proba(self, X: Any) -> Any:
        """(rows, levels) probabilities, from the lowest level to the highest, as in `levels_`."""
        return self._map(_level_proba, X)

    def predict_proba(self, X: Any) -> Any:
        """(rows, classes) probabilities in the sorted order of `classes_`, for scikit-learn."""
        return self._map(_sorted_proba, X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy on the rows that have a label."""
        from elor_dask.estimators.measuring import measure
        from elor_dask.estimators.pairing import check_pairing

        check_pairing(X=X, y=y, sample_weight=sample_weight)
        return measure("accuracy", y, self.predict(X), None, sample_weight)

    def save(self, path: Location, *, overwrite: bool = False) -> None:
        """Write a model store, which `load` and the `elor` command read."""
        from elor_dask.store.writing import staged

        model = self._model
        check_storable(model.settings)
        with staged(path, "model", overwrite) as draft:
            write_model(draft, model, self._provenance)

    def export(self, path: Location, *, overwrite: bool = False) -> None:
        """Write an ONNX file, which predicts without this package. It needs the `onnx` extra.

        Each raw column is an input of its own name and of shape (rows, 1). Categories and ids are
        strings, with "" for missing. Numbers, booleans and dates, as days since 1970, are doubles,
        with NaN for missing.

        The output `proba` is `predict_level_proba`: its columns run from the lowest level to the
        highest, as in the file's metadata `levels`. A row that cannot be scored gets NaN.
        """
        from elor_dask.onnx_export.writing import write_onnx

        write_onnx(self._model, self._provenance, path, overwrite)


def _level_proba(model: Predictor, X: np.ndarray) -> np.ndarray:
    return model.level_proba(X)


def _sorted_proba(model: Predictor, X: np.ndarray) -> np.ndarray:
    return model.level_proba(X)[:, np.argsort(model.levels)]


def _labels(model: Predictor, X: np.ndarray) -> np.ndarray:
    return model.levels[model.decide(model.level_proba(X))]
