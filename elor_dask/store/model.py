"""The model store."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from elor_dask.core.errors import ElorError
from elor_dask.core.features import Features
from elor_dask.core.fusion import Fusion
from elor_dask.design.design import TERMS
from elor_dask.design.expression import is_tree
from elor_dask.design.linear import Linear
from elor_dask.design.nystroem import Nystroem
from elor_dask.design.term import Term
from elor_dask.model.model import Model, SingleModel
from elor_dask.model.past import PastRows
from elor_dask.model.record import FitRecord, Likelihood, Note, SurveyRecord, TermFits
from elor_dask.model.settings import Settings
from elor_dask.model.varying import kind_of_model
from elor_dask.store.axes import axes_of, check_model_axes
from elor_dask.store.long_lists import put_back, set_aside
from elor_dask.store.past import flattened, unflattened
from elor_dask.store.reading import Location, check_whole, open_group, read_whole

if TYPE_CHECKING:
    from elor_dask.store.writing import Draft

# Of the fit's record. Release 0.2.0 ignores unknown keys in the header, but not in its "fit".
_BESIDE_FIT = "n_groups", "total_weight"
# Format 1 has none of the settings from "formula" on, so they are stored only where they are set.
_SETTINGS = [item.name for item in fields(Settings)]
_LATER_SETTINGS = _SETTINGS[_SETTINGS.index("formula") :]


@dataclass(frozen=True)
class Provenance:
    """Where a model came from.

    named: whether its feature names were given, rather than made up.
    encoding: how a table's columns become features, as JSON.
    arguments: the estimator's arguments that are not in `Settings`.
    training: for a model fitted on a store, the held-out share, its seed, the labels' digest, and
        the names of the arrays. An update drops the share, and adds its own digest to `updates`.
    candidates: for a tuned model, the settings that were tried and their scores.
    sparse_columns: the width of X, if it was fitted as a sparse matrix.
    calibration: for a calibrated model, what its conformal ranges need, as JSON.
    tallies: for a model that has learned from several batches; see `estimators.tallies`.
    past: what an update needs of the training rows. A stream gives a function for it, since it
        learns its fusion only when asked. It is here and not in the model, which tasks are sent.
    """

    named: bool = False
    encoding: dict[str, Any] | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] | None = None
    candidates: list[dict[str, Any]] | None = None
    sparse_columns: int = 0
    calibration: dict[str, Any] | None = None
    tallies: list[list[float]] | None = None
    past: PastRows | Callable[[], PastRows | None] | None = None

    @property
    def past_rows(self) -> PastRows | None:
        return self.past() if callable(self.past) else self.past

    def moved_means(self, features: Features) -> np.ndarray | None:
        """The means of all the training rows, if the model's `features` have other ones.

        An update, a stream and the incremental solver keep those of their first rows.
        """
        past = self.past_rows
        return None if not past or features.has_center(past.features.mean) else past.features.mean

    def was_trained_on(self, digest: str) -> bool:
        """Whether the fit, or an update since, was given data with this digest of labels."""
        training = self.training or {}
        return digest in (training.get("labels"), *training.get("updates", ()))

    @property
    def learned_from_raw_values(self) -> bool:
        """Whether release 0.2.0, which decoded nothing, fitted it on a store of no table."""
        return bool(self.training and not (self.encoding or self.training.get("arrays")))

    @property
    def missing(self) -> str:
        """The policy for missing values."""
        return (self.encoding or self.arguments).get("missing") or "impute"


def strict_json(value: Any) -> Any:
    """Plain Python values, with null for NaN and infinity."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, pd.Interval):
        return str(value)
    if isinstance(value, Mapping):
        return {str(key): strict_json(item) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [strict_json(item) for item in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value


def settings_to_json(settings: Settings) -> dict[str, Any]:
    values = {name: getattr(settings, name) for name in _SETTINGS}
    if isinstance(settings.class_weight, Mapping):
        values["class_weight"] = list(settings.class_weight.items())  # JSON keys are only text
    if settings.C == np.inf:
        values["C"] = "inf"
    for name in _LATER_SETTINGS:
        if values[name] == getattr(Settings, name):
            del values[name]
    return strict_json(values)


def _settings_from_json(values: dict[str, Any]) -> Settings:
    values = dict(values)
    if isinstance(values["class_weight"], list):
        values["class_weight"] = dict(values["class_weight"])
    if values["C"] == "inf":
        values["C"] = np.inf
    return Settings(**values)


def check_storable(settings: Settings) -> None:
    if settings.base == "external":
        raise ElorError(
            "A model store holds no pickles, so it cannot hold another library's classifiers. Use "
            "one of this package's base models, or pickle the estimator yourself (joblib.dump)."
        )


def write_model(draft: "Draft", model: Model, provenance: Provenance) -> None:
    check_storable(model.settings)
    coef_se, thresholds_se = model.standard_errors
    arrays = {
        "level": model.levels,
        "member": model.settings.scheme.labels(model.levels),
        "feature": np.array(model.feature_names, dtype=object),
        "level_count": model.level_counts,
        "level_weight": model.level_weights,
        "center": model.features.center,
        "scale": model.features.scale,
        "coef": model.coef,
        "coef_se": coef_se,
        "thresholds": model.thresholds,
        "thresholds_se": thresholds_se,
        "covariance": model.covariance,
        "joint_covariance": model.joint_covariance,
        "missed_effects": model.missed_effects,
        "fusion_weights": model.fusion.weights if model.fusion else None,
        "fusion_bias": model.fusion.bias if model.fusion else None,
    }
    if model.fusion and (ridge := model.fusion.ridge):
        draft.header["fusion_ridge"] = "inf" if ridge == np.inf else ridge
    design, kernel = model.design, model.design.kernel
    if not design.is_linear:
        del arrays["coef_se"]
        if kernel and len(design.terms) == 1 and design.reads_all(kernel):
            arrays["landmark_coef"] = arrays.pop("coef")
            arrays |= {"landmarks": kernel.landmarks, "landmark_offset": kernel.origin}
            draft.header["kernel_gamma"] = kernel.gamma
        else:
            arrays["term_coef"] = arrays.pop("coef")
            kinds = {kind: name for name, kind in TERMS.items()}
            terms = [[kinds[type(term)], term.to_json()] for term in design.terms]
            draft.header["terms"] = terms
    if fits := model.term_fits:
        arrays |= {"term_edf": fits.edf, "term_importance": fits.importance}
        arrays |= {"term_coef_se": coef_se, "term": np.array(model.term_labels, dtype=object)}
        arrays["term_sd"] = fits.sd
    if model.likelihood:
        likelihood = strict_json(asdict(model.likelihood))
        draft.header |= {"loglik": likelihood.pop("value"), "likelihood": likelihood}
    if single := model.mixed_with:
        covariance = single.model.covariance
        arrays |= {
            "single_coef": single.model.coef[0],
            "single_thresholds": single.model.thresholds[0],
            "single_covariance": None if covariance is None else covariance[0],
        }
        draft.header["single_share"] = single.share
    arrays["past"], parts = flattened(provenance.past_rows)
    for name, values in arrays.items():
        if values is not None:
            draft.put(name, values)
    draft.header["axes"] = strict_json(axes_of(arrays))
    draft.header.update(
        settings=settings_to_json(model.settings),
        fit=strict_json(asdict(model.record)),
        **strict_json(asdict(replace(provenance, past=None))) | {"past": parts},
    )
    draft.header |= {name: draft.header["fit"].pop(name) for name in _BESIDE_FIT}
    if not model.record.survey:
        del draft.header["fit"]["survey"]  # format 1 has no such key
    draft.header["format_version"] = _oldest_format(draft.header)
    for stored, candidate in zip(
        draft.header["candidates"] or (), provenance.candidates or (), strict=True
    ):
        if candidate.get("C") == np.inf:
            stored["C"] = "inf"
    if "terms" in draft.header and (lists := set_aside(draft.header)) is not None:
        draft.put("long_list", lists)


def _oldest_format(header: dict[str, Any]) -> int:
    """1 if release 0.2.0 can open and use the model with this header, and otherwise 2."""
    settings = header["settings"]
    needs_2 = (
        "terms" in header
        or "single_share" in header
        or "survey" in header["fit"]
        or (header["training"] or {}).get("holdout_column")  # 0.2.0 would score training rows
        or any(name in settings for name in _LATER_SETTINGS)
        or (settings["C"] is None and settings["base"] != "discriminant")
    )
    return 2 if needs_2 else 1


def read_model(path: Location) -> tuple[Model, Provenance]:
    group = open_group(path)
    header = check_whole(path, group, "model")
    arrays = {name: read_whole(path, group, name) for name in header["arrays"]}
    if "long_list" in arrays:
        header = put_back(header, arrays.pop("long_list"))
    check_model_axes(path, group, header, arrays)
    settings, fit = _settings_from_json(header["settings"]), header["fit"]
    notes = [
        Note(note["kind"], note["message"], tuple(note["columns"]), tuple(note["members"]))
        for note in fit["notes"]
    ]
    fit = fit | {name: header[name] for name in _BESIDE_FIT if name in header}
    if survey := fit.get("survey"):
        fit = fit | {"survey": SurveyRecord(**survey | {"parts": tuple(survey["parts"])})}
    fusion = None
    if not settings.single:
        ridge = float(header["fusion_ridge"]) if "fusion_ridge" in header else None
        fusion = Fusion(settings.fusion, arrays["fusion_weights"], arrays["fusion_bias"], ridge)
    features = Features(arrays["center"], arrays["scale"])
    terms, coef = _terms(path, header, arrays, features.unit(settings.standardize))
    model = kind_of_model(settings)(
        settings,
        arrays["level"],
        arrays["level_count"],
        arrays["level_weight"],
        tuple(arrays["feature"]),
        features,
        fusion,
        FitRecord(**{**fit, "notes": notes}),
        terms,
        coef,
        arrays["thresholds"],
        arrays.get("covariance"),
    )
    if "term_edf" in arrays:
        fits = TermFits(
            arrays["term_edf"],
            arrays["term_importance"],
            arrays["term_coef_se"],
            arrays["thresholds_se"],
            arrays.get("term_sd"),
        )
        model = replace(model, term_fits=fits)
    if "loglik" in header:
        likelihood = Likelihood(header["loglik"], **header.get("likelihood", {}))
        model = replace(model, likelihood=likelihood)
    if "single_share" in header:
        single = replace(
            model,
            settings=replace(settings, single=True),
            fusion=None,
            term_fits=None,
            coef=arrays["single_coef"][None],
            thresholds=arrays["single_thresholds"][None],
            covariance=arrays["single_covariance"][None] if "single_covariance" in arrays else None,
        )
        model = replace(model, mixed_with=SingleModel(single, header["single_share"]))
    stored = {f.name: header[f.name] for f in fields(Provenance) if f.name in header}
    stored["past"] = unflattened(arrays["past"], header["past"]) if "past" in arrays else None
    joint, missed = arrays.get("joint_covariance"), arrays.get("missed_effects")
    return replace(model, joint_covariance=joint, missed_effects=missed), Provenance(**stored)


def _terms(
    path: Location, header: dict[str, Any], arrays: dict[str, np.ndarray], unit: np.ndarray
) -> tuple[tuple[Term, ...], np.ndarray]:
    """The design's terms and their coefficients. Format 1 has arrays for its two designs."""
    if "terms" in header:
        return _listed_terms(path, header["terms"], len(unit)), arrays["term_coef"]
    inputs = np.arange(len(unit))
    if "kernel_gamma" not in header:
        return (Linear(inputs, arrays["center"], unit),), arrays["coef"]
    kernel = Nystroem(
        inputs, arrays["landmark_offset"], arrays["landmarks"], header["kernel_gamma"], unit
    )
    return (kernel,), arrays["landmark_coef"]


def _listed_terms(path: Location, records: list[Any], n_features: int) -> tuple[Term, ...]:
    with suppress(KeyError, TypeError, ValueError):
        terms = tuple(TERMS[kind].from_json(values) for kind, values in records)
        margins = [margin for term in terms for margin in getattr(term, "margins", ())]
        if all(is_tree(margin.expression.tree, n_features) for margin in margins):
            return terms
    raise ElorError(
        f"The terms in {path} are damaged, or were written by a later release. Upgrade elor-dask, "
        "restore the store, or fit the model again."
    )
