"""The options that describe a model."""

import functools
from collections.abc import Callable
from typing import Any

import click

from elor_dask.cli.options import together


def _choice(*choices: str) -> click.Choice:
    return click.Choice(choices)


def _gamma(text: str) -> float | str:
    return text if text == "scale" else float(text)


# Each is named as the estimators' argument. The defaults are theirs.
_MODEL_OPTIONS: dict[str, tuple[str, Any, str]] = {
    "formula": (
        "--formula",
        str,
        "The terms, as in 's(age) + country * sex'; or auto, which finds curves and pairs. "
        "[default: one slope for each column]",
    ),
    "nominal": ("--nominal", str, "Terms with an effect of their own at each cut. Needs --single."),
    "scale": ("--scale", str, "Terms that stretch the latent scale. Needs --single."),
    "C": ("-C", float, "Inverse strength of the penalty; inf for none. [default: 1 where needed]"),
    "l1_ratio": (
        "--l1-ratio",
        float,
        "The penalty's share that is a lasso, which sets coefficients to 0. [default: 0]",
    ),
    "link": (
        "--link",
        _choice("logit", "probit", "cloglog", "loglog", "cauchit"),
        "[default: logit]",
    ),
    "solver": (
        "--solver",
        _choice("newton", "incremental"),
        "Exact in a few passes, or approximate in one. [default: newton]",
    ),
    "cov_type": (
        "--cov",
        _choice("auto", "classical", "sandwich", "cluster", "none"),
        "Standard errors. [default: auto]",
    ),
    "u": ("-u", float, "The discriminant's ridge. [default: 0.001]"),
    "kernel": ("--kernel", _choice("linear", "rbf"), "[default: linear]"),
    "gamma": ("--gamma", _gamma, "The kernel's inverse squared width. [default: scale]"),
    "n_components": ("--n-components", int, "The kernel's landmarks. [default: 500]"),
    "landmark_method": ("--landmark-method", _choice("uniform", "kmeans"), "[default: uniform]"),
    "class_weight": ("--class-weight", _choice("balanced"), "Give each level the same weight."),
    "tol": ("--tol", float, "Stop this many standard errors from the optimum. [default: 0.01]"),
    "max_passes": ("--max-passes", int, "The most passes over the data. [default: 50]"),
    "fusion": (
        "--fusion",
        _choice("learned", "product", "mean", "simple"),
        "How members are combined. [default: learned]",
    ),
    "distribution": (
        "--distribution",
        _choice("equal", "frequency", "inverse"),
        "How a segment's probability is spread over its levels. [default: equal]",
    ),
    "min_gap": ("--min-gap", float, "Stretch members whose thresholds are closer than this."),
    "decision": (
        "--decision",
        str,
        "mode, median, or costs [true][predicted] as in '0,1,4;1,0,1;4,1,0'. [default: mode]",
    ),
}
_KERNEL_OPTIONS = ("gamma", "n_components", "landmark_method")


def model_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options that describe a model. The command gets an unfitted `estimator`."""

    @functools.wraps(command)
    def wrapper(base: str, single: bool, standardize: bool, **values: Any) -> Any:
        given = {name: value for name in _MODEL_OPTIONS if (value := values.pop(name)) is not None}
        return command(estimator=_estimator(base, single, standardize, given), **values)

    options = together(
        click.option(
            "--base",
            type=_choice("logistic", "svm", "discriminant"),
            default="logistic",
            show_default=True,
        ),
        click.option("--single", is_flag=True, help="Fit the base model alone, not the ensemble."),
        *(
            click.option(flag, name, type=kind, help=text, metavar="G" if kind is _gamma else None)
            for name, (flag, kind, text) in _MODEL_OPTIONS.items()
        ),
        click.option(
            "--standardize/--no-standardize",
            default=True,
            help="Penalise standardised columns. [default: yes]",
        ),
    )
    return options(wrapper)


def _estimator(base: str, single: bool, standardize: bool, given: dict[str, Any]) -> Any:
    from elor_dask.estimators.loading import build

    if given.get("cov_type") == "none":
        given["cov_type"] = None
    if "," in given.get("decision", ""):
        given["decision"] = [row.split(",") for row in given["decision"].split(";")]
    estimator = build(base, single, given | {"standardize": standardize})
    taken = {name.removeprefix("estimator__") for name in estimator.get_params()}
    if unused := [_MODEL_OPTIONS[name][0] for name in given if name not in taken]:
        model = f"a single {base} model" if single else f"{base} members"
        raise click.UsageError(f"{', '.join(unused)} cannot apply to {model}. Leave it out.")
    if given.get("kernel") != "rbf" and (unused := [n for n in _KERNEL_OPTIONS if n in given]):
        raise click.UsageError(f"{_MODEL_OPTIONS[unused[0]][0]} needs --kernel rbf. Add that.")
    estimator._settings()  # refuse bad values before a cluster starts
    if "formula" in given:
        from elor_dask.formula.syntax import Formula

        Formula.parse(given["formula"])
    return estimator
