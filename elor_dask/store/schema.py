"""What each store holds. Writers take their dimensions and descriptions from here."""

from typing import Literal, NamedTuple

FORMAT_VERSION = 1  # a store is marked with the oldest format that describes all of it
NEWEST_FORMAT = 2  # adds the single model that an ensemble may be mixed with
ATTRIBUTE = "elor"  # the root attribute that marks a store as ours

Kind = Literal["dataset", "model", "predictions"]


class Variable(NamedTuple):
    dimensions: tuple[str, ...]
    meaning: str


_LEVEL = Variable(("level",), "labels, from lowest to highest")
_FEATURE = Variable(("feature",), "names of the encoded columns")
_MEMBER = Variable(("member",), "the level that each member sets apart; 'all' for a single model")

SCHEMAS: dict[Kind, dict[str, Variable]] = {
    "dataset": {
        "X": Variable(("row", "feature"), "encoded features, NaN where missing"),
        "y": Variable(("row",), "index into level, -1 where there is no label"),
        "weight": Variable(("row",), "row weights"),
        "group": Variable(("row",), "cluster ids, for cluster-robust errors"),
        "feature": _FEATURE,
        "level": _LEVEL,
    },
    "model": {
        "coef": Variable(("member", "feature"), "coefficients, in the features' own units"),
        "coef_se": Variable(("member", "feature"), "standard errors of coef"),
        "thresholds": Variable(("member", "cut"), "P(group <= cut) = F(threshold - x . coef)"),
        "thresholds_se": Variable(("member", "cut"), "standard errors of thresholds"),
        "covariance": Variable(
            ("member", "parameter", "other_parameter"),
            "of each member's coefficients and then thresholds, at centred features",
        ),
        "center": Variable(("feature",), "training means, which also replace missing values"),
        "scale": Variable(("feature",), "training standard deviations, 1 for a constant"),
        "level_weight": Variable(("level",), "total training weight"),
        "level_count": Variable(("level",), "training rows"),
        "landmarks": Variable(("landmark", "feature"), "a kernel's landmarks, less center"),
        "landmark_coef": Variable(("member", "landmark"), "a kernel model's coefficients"),
        "landmark_offset": Variable(("landmark",), "roughly the mean of each kernel column"),
        "fusion_weights": Variable(("fused_level", "evidence"), "the learned fusion's weights"),
        "fusion_bias": Variable(("fused_level",), "the learned fusion's intercepts"),
        "single_coef": Variable(("feature",), "coefficients of the single model in the mixture"),
        "single_thresholds": Variable(("level_cut",), "its thresholds"),
        "single_covariance": Variable(("single_parameter", "other_single_parameter"), "of both"),
        "feature": _FEATURE,
        "level": _LEVEL,
        "member": _MEMBER,
    },
    "predictions": {
        "proba": Variable(("row", "level"), "probability of each level"),
        "level_index": Variable(("row",), "the predicted level, as an index into level"),
        "member_proba": Variable(("row", "member", "level"), "each member's probabilities"),
        "level": _LEVEL,
        "member": _MEMBER,
    },
}
