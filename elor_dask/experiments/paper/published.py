"""What the paper reports: its data sets, and the mean ranks of its Tables II and III."""

PAPER_SETS = (
    *("squash-stored", "squash-unstored", "tae", "newthyroid", "car", "eucalyptus"),
    *("pyrim5", "machine5", "housing5", "abalone5", "automobile"),
    *("pyrim10", "machine10", "housing10", "abalone10"),
)
PAPER_MEASURES = ("accuracy", "mae", "amae", "mmae", "kendall_tau_b", "weighted_kappa")

# Each method's mean rank by each of PAPER_MEASURES.
PAPER_RANKS = {
    "Table II": {
        "KDO": (6.73, 6.27, 6.27, 5.27, 5.47, 5.73),
        "EPK": (3.87, 4.70, 4.70, 4.83, 3.97, 3.57),
        "EAK": (4.80, 4.60, 4.37, 3.70, 4.57, 5.23),
        "SK": (5.77, 6.67, 6.27, 5.67, 7.00, 6.87),
        "SVOI": (3.87, 3.30, 3.00, 3.53, 3.27, 3.47),
        "EPS": (2.07, 2.67, 2.53, 3.40, 2.87, 2.00),
        "EAS": (3.50, 2.60, 3.33, 4.00, 3.07, 3.60),
        "SS": (5.40, 5.20, 5.53, 5.60, 5.80, 5.53),
    },
    "Table III": {
        "EPS": (2.03, 1.63, 1.67, 1.67, 1.60, 1.40),
        "OCCW": (2.60, 3.07, 3.60, 4.00, 2.87, 3.07),
        "OCC": (6.67, 6.10, 6.20, 6.27, 6.60, 6.73),
        "ELMOR": (5.20, 4.67, 4.80, 4.27, 4.73, 5.27),
        "POM": (6.23, 5.93, 5.40, 4.93, 5.20, 5.27),
        "SVM1": (3.50, 4.57, 4.70, 5.27, 4.53, 4.27),
        "SVMA": (5.40, 6.00, 5.90, 6.13, 6.00, 5.73),
        "SVMPA": (7.43, 7.30, 7.00, 7.00, 7.33, 7.33),
        "AdaB": (5.93, 5.73, 5.73, 5.47, 6.13, 5.93),
    },
}
