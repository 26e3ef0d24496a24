"""The implicit-constraint SVM as a quadratic programme, for an interior-point solver."""

import clarabel
import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel


def exact_svm(X, y, X_test, C, gamma):
    """Test predictions. The variables are the dual's multipliers, by threshold and row."""
    levels, ranks = np.unique(y, return_inverse=True)
    side = np.where(ranks > np.arange(len(levels) - 1)[:, None], 1.0, -1.0)
    n_cuts, n = side.shape
    to_rows = sparse.hstack([sparse.diags(row) for row in side])
    # The last n variables are each row's signed total, which keeps the quadratic term small.
    quadratic = sparse.block_diag([sparse.csc_matrix((side.size,) * 2), rbf_kernel(X, gamma=gamma)])
    box = sparse.eye(side.size)
    constraints = sparse.bmat(
        [
            [sparse.block_diag(side[:, None]), None],
            [to_rows, -sparse.eye(n)],
            [-box, None],
            [box, None],
        ]
    )
    bounds = np.concatenate([np.zeros(n_cuts + n + side.size), np.full(side.size, C)])
    cones = [clarabel.ZeroConeT(n_cuts + n), clarabel.NonnegativeConeT(2 * side.size)]
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    linear = np.append(-np.ones(side.size), np.zeros(n))
    solver = clarabel.DefaultSolver(
        sparse.triu(quadratic, format="csc"), linear, constraints.tocsc(), bounds, cones, settings
    )
    found = solver.solve()
    assert found.status == clarabel.SolverStatus.Solved
    scores = rbf_kernel(X_test, X, gamma=gamma) @ found.x[side.size :]
    return levels[(scores[:, None] > -np.array(found.z[:n_cuts])).sum(axis=1)]
