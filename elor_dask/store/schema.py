"""What each store holds. Writers take their dimensions and descriptions from here."""

from typing import Literal, NamedTuple

FORMAT_VERSION = 1  # a store is marked with the oldest format that describes all of it
NEWEST_FORMAT = 2  # release 0.2.0 refuses it; docs/stores.md lists what needs it
ATTRIBUTE = "elor"  # the root attribute that marks a store as ours

Kind = Literal["dataset", "model", "predictions"]


class ArraySpec(NamedTuple):
    dimensions: tuple[str, ...]
    meaning: str


_LEVEL = ArraySpec(("level",), "labels, from lowest to highest")
_FEATURE = ArraySpec(("feature",), "names of the encoded columns")
_MEMBER = ArraySpec(("member",), "the level that each member sets apart; 'all' for a single model")

SCHEMAS: dict[Kind, dict[str, ArraySpec]] = {
    "dataset": {
        "X": ArraySpec(("row", "feature"), "encoded features, NaN where missing"),
        "y": ArraySpec(("row",), "index into level, -1 where there is no label"),
        "weight": ArraySpec(("row",), "row weights"),
        "group": ArraySpec(("row",), "cluster ids, for cluster-robust errors"),
        "group2": ArraySpec(("row",), "ids of the clusters that cross those"),
        "strata": ArraySpec(("row",), "stratum ids, NaN for a row outside the design"),
        "fpc": ArraySpec(("row",), "the stratum's population size, or its sampling fraction"),
        "held_out": ArraySpec(("row",), "1 if a column holds the row out, 0 if not, -1 if unknown"),
        "code": ArraySpec(("row", "coded_column"), "index among the column's ids, NaN for none"),
        "coded_column": ArraySpec(("coded_column",), "the columns whose categories X lacks"),
        "code_label": ArraySpec(("id",), "the ids of each column in turn"),
        "token": ArraySpec(("row", "token_column"), "hashed tokens, as 5 hexadecimal digits each"),
        "token_column": ArraySpec(("token_column",), "the columns of text or tags"),
        "feature": _FEATURE,
        "level": _LEVEL,
    },
    "model": {
        "coef": ArraySpec(("member", "feature"), "coefficients, in the features' own units"),
        "coef_se": ArraySpec(("member", "feature"), "standard errors of coef"),
        "thresholds": ArraySpec(("member", "cut"), "P(segment <= cut) = F(threshold - x . coef)"),
        "thresholds_se": ArraySpec(("member", "cut"), "standard errors of thresholds"),
        "covariance": ArraySpec(
            ("member", "parameter", "other_parameter"),
            "of each member's coefficients and then thresholds, at centred features",
        ),
        "joint_covariance": ArraySpec(
            ("joint_parameter", "other_joint_parameter"),
            "of the trained members' parameters in turn, and then of a learned fusion's",
        ),
        "missed_effects": ArraySpec(
            ("slope_and_error", "effect", "level"),
            "slopes of the training residuals along each marginal effect, and their errors",
        ),
        "center": ArraySpec(("feature",), "training means, which also replace missing values"),
        "scale": ArraySpec(("feature",), "training standard deviations, 1 for a constant"),
        "level_weight": ArraySpec(("level",), "total training weight"),
        "level_count": ArraySpec(("level",), "training rows"),
        "landmarks": ArraySpec(("landmark", "feature"), "a kernel's landmarks, less center"),
        "landmark_coef": ArraySpec(("member", "landmark"), "a kernel model's coefficients"),
        "landmark_offset": ArraySpec(("landmark",), "roughly the mean of each kernel column"),
        "fusion_weights": ArraySpec(("fused_level", "evidence"), "the learned fusion's weights"),
        "fusion_bias": ArraySpec(("fused_level",), "the learned fusion's intercepts"),
        "term_coef": ArraySpec(("member", "column"), "coefficients of the terms in the header"),
        "term_coef_se": ArraySpec(("member", "column"), "standard errors of term_coef"),
        "term_edf": ArraySpec(("member", "term"), "effective degrees of freedom"),
        "term_importance": ArraySpec(
            ("member", "term"), "standard deviation of its part of the score"
        ),
        "term_sd": ArraySpec(("member", "term"), "standard deviation of a group effect"),
        "term": ArraySpec(("term",), "the terms, as the formula has them"),
        "single_coef": ArraySpec(
            ("single_column",), "coefficients of the single model in the mixture"
        ),
        "single_thresholds": ArraySpec(("level_cut",), "its thresholds"),
        "single_covariance": ArraySpec(("single_parameter", "other_single_parameter"), "of both"),
        "past": ArraySpec(("past_number",), "the optimum and curvature that an update starts from"),
        "long_list": ArraySpec(
            ("long_list_byte",), "lists that are too long for the header, as JSON in UTF-8"
        ),
        "feature": _FEATURE,
        "level": _LEVEL,
        "member": _MEMBER,
    },
    "predictions": {
        "proba": ArraySpec(("row", "level"), "probability of each level"),
        "level_index": ArraySpec(("row",), "the predicted level, as an index into level"),
        "member_proba": ArraySpec(("row", "member", "level"), "each member's probabilities"),
        "range_index": ArraySpec(("row", "end"), "a conformal range's ends, as indexes into level"),
        "end": ArraySpec(("end",), "the lowest level of a range, and the highest"),
        "reason_index": ArraySpec(("row", "reason"), "the strongest terms, as indexes into term"),
        "reason_value": ArraySpec(("row", "reason"), "what each of those terms adds"),
        "term": ArraySpec(("term",), "the model's terms"),
        "level": _LEVEL,
        "member": _MEMBER,
    },
}
