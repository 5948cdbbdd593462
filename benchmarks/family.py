"""Which member of the K-NC family to use: the measurements behind docs/choosing.md.

    python -m benchmarks.family [SET]...

To stay quick, each set is cut to 4,000 training, 1,000 validation and 4,000 test rows at most.
Validation rows come from the training set, and every choice is made on them. Figures are test
accuracy in %, at a budget of 5% of the rows unless a table says otherwise.
"""

import functools
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import mode
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

from benchmarks.datasets import load
from benchmarks.tables import print_table
from knc_dask.io.sources.memory import LABEL, array_source
from knc_dask.model.model import Model
from knc_dask.model.settings import BUILDERS, FitSettings, Rule, TableSettings
from knc_dask.pipeline.fit import fit_model
from knc_dask.pipeline.runner import ThreadRunner
from knc_dask.report.text import rule_text
from knc_dask.search.scorer import Scorer

STUDIED = ("mnist", "letter", "covertype", "magic")  # where a question needs many refined fits
SETS = (*STUDIED, "fashion_mnist", "banking77", "satimage", "dry_bean", "shuttle")
N_TRAIN, N_VALIDATION, N_TEST = 4_000, 1_000, 4_000
BUDGET = 0.05
SEEDS = range(3)  # of unrefined fits; refined ones use seed 0
KS = (1, 3, 5, 9, 15, 25)
RULES = [
    Rule("center"),
    Rule("nearest"),
    Rule("vote"),
    Rule("vote", weighting="count"),
    Rule("potential"),
    Rule("potential", weighting="density"),
    Rule("potential", k=0),
]

Labelled = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class Data:
    name: str
    train: Labelled
    validation: Labelled
    test: Labelled


def sample(name: str) -> Data:
    X, y, X_test, y_test = load(name)
    rng = np.random.default_rng(0)
    rows, tested = rng.permutation(len(y)), rng.permutation(len(y_test))[:N_TEST]
    held, kept = rows[:N_VALIDATION], rows[N_VALIDATION : N_VALIDATION + N_TRAIN]
    parts = (X[kept], y[kept]), (X[held], y[held]), (X_test[tested], y_test[tested])
    return Data(name, *((X.astype(np.float32), y) for X, y in parts))


def with_wrong_labels(data: Data) -> Data:
    """A fifth of the training and validation rows take another class, drawn evenly."""
    rng, classes = np.random.default_rng(1), np.unique([*data.train[1], *data.validation[1]])

    def spoil(X: np.ndarray, y: np.ndarray) -> Labelled:
        shifts = rng.integers(1, len(classes), len(y)) * (rng.random(len(y)) < 0.2)
        return X, classes[(np.searchsorted(classes, y) + shifts) % len(classes)]

    return replace(data, train=spoil(*data.train), validation=spoil(*data.validation))


def with_outliers(data: Data) -> Data:
    """A twentieth of the training and validation rows get noise of 10 deviations per feature."""
    rng, deviations = np.random.default_rng(2), data.train[0].std(0)

    def spoil(X: np.ndarray, y: np.ndarray) -> Labelled:
        noise = rng.normal(0, 10 * deviations, X.shape) * (rng.random((len(y), 1)) < 0.05)
        return (X + noise).astype(np.float32), y

    return replace(data, train=spoil(*data.train), validation=spoil(*data.validation))


@functools.cache
def knn(data: Data) -> dict[tuple[str, int], tuple[float, float]]:
    """Validation and test accuracy of k-NN on all training rows, by scale and k."""
    found = {}
    for scale, on in (("none", False), ("standard", True)):
        scaler = StandardScaler(with_mean=on, with_std=on).fit(data.train[0])
        index = NearestNeighbors(n_neighbors=max(KS), algorithm="brute")
        index.fit(scaler.transform(data.train[0]))
        votes = [
            (data.train[1][index.kneighbors(scaler.transform(X), return_distance=False)], y)
            for X, y in (data.validation, data.test)
        ]
        for k in KS:
            validation, test = (100 * np.mean(mode(v[:, :k], 1).mode == y) for v, y in votes)
            found[scale, k] = float(validation), float(test)
    return found


def best_knn(data: Data, ks: Sequence[int] = KS) -> tuple[str, int, float]:
    """The scale and k that validate best, and their test accuracy."""
    found = knn(data)
    scale, k = max((key for key in found if key[1] in ks), key=lambda key: found[key][0])
    return scale, k, found[scale, k][1]


@functools.cache
def fit(data: Data, settings: FitSettings) -> Model:
    with ThreadRunner(1) as runner:
        return fit_model(array_source(*data.train), TableSettings(LABEL), settings, runner)


def refined(data: Data, builder: str = "kmeans", budget: float = BUDGET) -> Model:
    return fit(data, FitSettings(budget, builder))


def unrefined(data: Data, builder: str = "kmeans", budget: float = BUDGET) -> list[Model]:
    """One model per seed, in the scale that suits 1-NN."""
    settings = FitSettings(budget, builder, refine=False, scale=best_knn(data, [1])[0])
    return [fit(data, replace(settings, seed=seed)) for seed in SEEDS]


def accuracy(models: Iterable[Model], rows: Labelled, rule: Rule | None = None) -> float:
    """The mean over the models, by their own rules unless one is given."""
    predictions = [m.classes.to_numpy()[Scorer.for_model(m, rule).predict(rows[0])] for m in models]
    return float(100 * np.mean(predictions == rows[1]))


def at_best_k(model: Model, data: Data) -> str:
    rules = [Rule(name, k) for k in KS for name in ("vote", "potential")]
    rule = max(rules, key=lambda rule: accuracy([model], data.validation, rule))
    return f"{accuracy([model], data.test, rule):.1f}, {rule_text(rule)}"


def compare_builders(sets: list[Data], studied: list[Data]) -> None:
    print_table(
        ["data", *BUILDERS],
        ([d.name, *(accuracy(unrefined(d, b), d.test) for b in BUILDERS)] for d in sets),
        "Builders, unrefined, each under the rule that its fit chose",
    )
    print_table(
        ["data", *BUILDERS],
        ([d.name, *(accuracy([refined(d, b)], d.test) for b in BUILDERS)] for d in studied),
        "Builders, refined",
    )


def compare_rules(sets: list[Data]) -> None:
    def mean(builder: str, rule: Rule) -> float:
        return float(np.mean([accuracy(unrefined(d, builder)[:1], d.test, rule) for d in sets]))

    names = [rule_text(rule) for rule in RULES]
    print_table(
        ["builder", *names],
        ([builder, *(mean(builder, rule) for rule in RULES)] for builder in BUILDERS),
        "Rules on unrefined cliques, the mean over the sets",
    )
    print_table(
        ["data", *names],
        ([d.name, *(accuracy([refined(d)], d.test, rule) for rule in RULES)] for d in sets),
        "Rules on the default fit",
    )


def compare_sizes(sets: list[Data]) -> None:
    def both(data: Data, budget: float) -> str:
        models = unrefined(data, budget=budget), [refined(data, budget=budget)]
        return " / ".join(f"{accuracy(group, data.test):.1f}" for group in models)

    budgets = 0.01, BUDGET, 0.2
    print_table(
        ["data", *(f"{1 / budget:.0f}" for budget in budgets), "1-NN"],
        ([d.name, *(both(d, b) for b in budgets), best_knn(d, [1])[2]] for d in sets),
        "Rows per clique: k-means, unrefined / refined",
    )


def compare_with_knn(sets: list[Data]) -> None:
    def row(data: Data) -> list[object]:
        _, k, best = best_knn(data)
        cliques = at_best_k(unrefined(data)[0], data), at_best_k(refined(data), data)
        voting = accuracy([fit(data, FitSettings(BUDGET, rule="vote"))], data.test)
        return [data.name, best_knn(data, [1])[2], f"{best:.1f}, k={k}", *cliques, voting]

    headers = ["data", "1-NN", "k-NN", "K-NC, unrefined", "K-NC, refined", "refined for k=5"]
    print_table(headers, map(row, sets), "K-NC against k-NN, each at its best k")


def compare_shapes(sets: list[Data]) -> None:
    def row(data: Data) -> list[object]:
        stretched = refined(data)
        # A named scale learns no feature weights and no metric.
        balls = fit(data, FitSettings(BUDGET, scale=stretched.scaling.kind))
        recipe = stretched.provenance["figures"]["refinement"]
        scores = accuracy([balls], data.test), accuracy([stretched], data.test)
        return [data.name, stretched.scaling.kind, *scores, recipe["stretch"] if recipe else "none"]

    headers = ["data", "scale", "round", "stretched", "stretched by"]
    print_table(headers, map(row, sets), "Round against stretched cliques, both refined")


def compare_noise(sets: list[Data]) -> None:
    def row(data: Data, kind: str) -> list[object]:
        cliques = accuracy(unrefined(data), data.test), accuracy([refined(data)], data.test)
        return [data.name, kind, best_knn(data, [1])[2], best_knn(data)[2], *cliques]

    kinds = {
        "clean": lambda data: data,
        "wrong labels": with_wrong_labels,
        "outliers": with_outliers,
    }
    print_table(
        ["data", "training rows", "1-NN", "k-NN, best k", "unrefined", "refined"],
        (row(spoil(data), kind) for data in sets for kind, spoil in kinds.items()),
        "20% wrong labels or 5% outliers in training; the test rows are clean",
    )


def main(names: Sequence[str]) -> None:
    sets = [sample(name) for name in names or SETS]
    studied = [data for data in sets if names or data.name in STUDIED]
    compare_builders(sets, studied)
    compare_rules(sets)
    compare_sizes(studied)
    compare_with_knn(sets)
    compare_shapes(sets)
    compare_noise(studied)


if __name__ == "__main__":
    main(sys.argv[1:])
