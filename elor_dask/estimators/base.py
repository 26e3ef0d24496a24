"""What every estimator shares: fitting, predicting and saving."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from elor_dask.core.decisions import as_decision
from elor_dask.core.errors import ElorError, ElorWarning, listing, warn
from elor_dask.core.levels import as_labels, as_levels, infer_levels
from elor_dask.core.selection import MISSING_FEATURE, NO_LABEL
from elor_dask.estimators.inputs import order_of, training_rows
from elor_dask.estimators.interpretation import Interpretable
from elor_dask.estimators.measuring import measure
from elor_dask.estimators.pairing import check_pairing
from elor_dask.estimators.scoring import encoded, map_rows
from elor_dask.execution.compiling import worth_compiling
from elor_dask.execution.rows import Rows
from elor_dask.fitting.external import ExternalModel
from elor_dask.fitting.stream import Stream
from elor_dask.fitting.training import fit_members, prepare, start_stream
from elor_dask.model.model import Model, Predictor
from elor_dask.model.settings import Settings
from elor_dask.store.model import Provenance, check_storable, write_model
from elor_dask.store.reading import Location
from elor_dask.store.writing import staged
from elor_dask.tables.encoding import Encoding, EncodingOptions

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

    levels: Any
    decision: Any
    _whole: Predictor | None
    _stream: Stream | None
    _provenance: Provenance

    @abstractmethod
    def _settings(self) -> Settings: ...

    @abstractmethod
    def _arguments(self) -> dict[str, Any]:
        """`levels` and the column options, which are not part of the settings."""

    def _column_options(self) -> EncodingOptions:
        arguments = self._arguments()
        given = {
            name: arguments[name] for name in COLUMN_ARGUMENTS if arguments.get(name) is not None
        }
        return EncodingOptions(**given)

    def _stated_levels(self, y: Any) -> Any:
        stated = self._arguments()["levels"]
        return order_of(y) if stated is None else stated

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit on NumPy, pandas, Dask or zarr data, on the active Dask scheduler.

        Rows whose label is missing are left out. `groups` gives each row's cluster, for
        cluster-robust standard errors.
        """
        settings, levels = self._settings(), self._stated_levels(y)
        rows, encoding = training_rows(X, y, sample_weight, groups, self._column_options())
        return self._fit_rows(rows, settings, levels, self._provenance_of(encoding))

    def _fit_rows(
        self, rows: Rows, settings: Settings, levels: Any, provenance: Provenance
    ) -> Self:
        with rows.job.named("fit") as job:
            rows = rows.with_job(job)
            levels, cov_type = prepare(rows, settings, levels)
            model, stream = self._fit_members(rows, levels, settings, cov_type)
        for reason in (NO_LABEL, MISSING_FEATURE):
            if count := model.record.left_out.get(reason):
                warn(f"Left out {count:,} of the {rows.n_rows:,} rows: {reason}.")
        for note in model.record.notes:
            if note.warns:
                late = note.kind == "not converged"
                warn(note.message, ConvergenceWarning if late else ElorWarning)
        return self._adopt(model, provenance, stream)

    def _fit_members(
        self, rows: Rows, levels: np.ndarray, settings: Settings, cov_type: str | None
    ) -> tuple[Predictor, Stream | None]:
        return fit_members(rows, levels, settings, cov_type)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch of shuffled rows, which may lack some levels.

        The first batch fixes the encoding and the settings. Unless `levels` is set,
        give all labels as `classes` with it.
        """
        stream = getattr(self, "_stream", None)
        if stream is None and isinstance(getattr(self, "_whole", None), Model):
            raise ElorError(
                "A loaded model does not hold what partial_fit needs to carry on. "
                "Start a new estimator, or keep the one that was fitted."
            )
        if stream is None:
            settings, levels = self._settings(), self._levels_of_stream(y, classes)
            rows, encoding = training_rows(X, y, sample_weight, None, self._column_options())
            stream, provenance = start_stream(rows, settings, levels), self._provenance_of(encoding)
        else:
            provenance = self._provenance
            check_pairing(X=X, y=y, sample_weight=sample_weight)
            X, layout = encoded(X, self._feature_names, provenance, type(self).__name__, y)
            rows = training_rows(X, y, sample_weight, None, None)[0]
            dropping = self._arguments().get("missing") == "drop"
            rows = replace(rows, layout=replace(layout, drop_missing=dropping))
        if classes is not None and (extra := set(as_labels(classes).tolist()) - {*stream.levels}):
            raise ElorError(
                f"classes has {listing(extra)}, but the levels are {listing(stream.levels)}. "
                "Give every level on the first call."
            )
        if (whole := getattr(self, "_whole", None)) and whole.record.cov_type == "cluster":
            warn("partial_fit cannot update cluster-robust errors, so the model now has none.")
        stream = stream.absorb(rows)
        self._describe(stream.levels, rows.layout.feature_names, provenance)
        if stream.is_ready:
            self._adopt(stream.members, provenance, stream)
        self._whole, self._stream = None, stream
        return self

    def _levels_of_stream(self, y: Any, classes: Any) -> Any:
        levels = self._stated_levels(y)
        if levels is not None or classes is None:
            return levels
        if (levels := order_of(classes)) is not None:
            return levels
        # Their order says nothing: `np.unique(y)` puts "high" before "low".
        labels = set(as_labels(classes).tolist())
        if any(isinstance(label, str) for label in labels):
            return infer_levels(labels, np.iinfo(int).max)
        return np.sort(as_levels(list(labels)))

    def _provenance_of(self, encoding: Encoding | None) -> Provenance:
        return Provenance(
            bool(encoding), encoding.to_json() if encoding else None, self._arguments()
        )

    def _describe(
        self, levels: np.ndarray, features: tuple[str, ...], provenance: Provenance
    ) -> None:
        self._provenance, self._feature_names = provenance, features
        self.levels_, self.classes_ = levels, np.sort(levels)
        columns = (
            Encoding.from_json(provenance.encoding).columns if provenance.encoding else features
        )
        self.n_features_in_ = len(columns)
        self.encoded_features_ = np.array(features, dtype=object)
        self.__dict__.pop("feature_names_in_", None)
        if provenance.named and list(columns) != list(map(str, range(len(columns)))):
            self.feature_names_in_ = np.array(columns, dtype=object)

    def _adopt(
        self, model: Predictor, provenance: Provenance, stream: Stream | None = None
    ) -> Self:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)  # an earlier fit may have been of another kind
        self._describe(model.levels, model.feature_names, provenance)
        self._whole, self._stream = model, stream
        self.n_passes_, self.converged_ = model.record.n_passes, model.record.converged
        self.history_ = model.record.history
        if provenance.candidates is not None:
            self.candidates_ = pd.DataFrame(provenance.candidates)
        if isinstance(model, ExternalModel):
            self.estimators_ = model.classifiers
            return self
        assert isinstance(model, Model)
        members = 0 if model.settings.single else slice(None)
        self.thresholds_ = model.thresholds[members]
        if kernel := model.features.kernel:
            self.landmarks_ = kernel.landmarks + model.features.center
            self.landmark_coef_, self.gamma_ = model.coef[members], kernel.gamma
            self.effective_rank_ = kernel.rank
        else:
            self.coef_ = model.coef[members]
            self.coef_se_, self.thresholds_se_ = (se[members] for se in model.standard_errors)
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
        model = self._whole or (self._stream and self._stream.model)
        assert model is not None
        # The decision rule is no part of the fit, so changing it needs no new one.
        decision = as_decision(self.decision, len(model.levels))
        if np.array_equal(decision, model.settings.decision):
            return model
        return replace(model, settings=replace(model.settings, decision=decision))

    def _map(self, function: Any, X: Any) -> Any:
        model = self._model
        X, layout = encoded(X, model.feature_names, self._provenance, type(self).__name__)
        return map_rows(partial(function, model.compiled_if(worth_compiling(*X.shape))), X, layout)

    def predict(self, X: Any) -> Any:
        """The label that `decision` picks for each row. Lazy input gives a Dask array."""
        return self._map(_labels, X)

    def predict_level_proba(self, X: Any) -> Any:
        """(rows, levels) probabilities, from the lowest level to the highest, as in `levels_`."""
        return self._map(_level_proba, X)

    def predict_proba(self, X: Any) -> Any:
        """(rows, classes) probabilities in the sorted order of `classes_`, for scikit-learn."""
        return self._map(_sorted_proba, X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy on the rows that have a label."""
        check_pairing(X=X, y=y, sample_weight=sample_weight)
        return measure("accuracy", y, self.predict(X), None, sample_weight)

    def save(self, path: Location, *, overwrite: bool = False) -> None:
        """Write a model store, which `load` and the `elor` command read."""
        model = self._model
        check_storable(model.settings)
        with staged(path, "model", overwrite) as draft:
            write_model(draft, model, self._provenance)


def _level_proba(model: Predictor, X: np.ndarray) -> np.ndarray:
    return model.level_proba(X)


def _sorted_proba(model: Predictor, X: np.ndarray) -> np.ndarray:
    return model.level_proba(X)[:, np.argsort(model.levels)]


def _labels(model: Predictor, X: np.ndarray) -> np.ndarray:
    return model.levels[model.decide(model.level_proba(X))]
