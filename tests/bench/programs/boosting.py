"""XGBoost's cross-validation: three folds of ten rounds, on 20,000 rows of 50 features."""

import numpy
import xgboost

from tests.bench.programs.turns import digest, serve


def main() -> None:
    features = numpy.random.default_rng(0).random((20000, 50), "f")
    rows = xgboost.DMatrix(features, features[:, :5].prod(axis=1), nthread=1)
    settings = {"device": "cuda", "tree_method": "hist", "max_depth": 6, "nthread": 1}
    errors: list[float] = []

    def step() -> None:
        errors[:] = xgboost.cv(settings, rows, 10, nfold=3, as_pandas=False)["test-rmse-mean"]

    serve(step, 1, lambda: digest(numpy.array(errors, "f")), rewarm=False)


if __name__ == "__main__":
    main()
