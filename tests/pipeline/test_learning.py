"""What the tune, refine and finish stages promise, seen through the estimator."""

import numpy as np
import pytest
from sklearn.datasets import load_digits, make_blobs, make_classification
from sklearn.neighbors import KNeighborsClassifier

from knc_dask import KNCClassifier
from knc_dask.learn import schedule
from knc_dask.pipeline import rounds
from knc_dask.search.scale import apply_scaling
from tests import reference

X, Y = make_classification(
    4500, 10, n_informative=6, n_classes=4, n_clusters_per_class=3, flip_y=0, random_state=0
)
TRAIN, TEST = (X[:2500], Y[:2500]), (X[2500:], Y[2500:])
DIGITS, DIGIT_LABELS = load_digits(return_X_y=True)


def fit(X, y, budget=50, **options):
    return KNCClassifier(budget, **options).fit(X, y)


def figures(classifier):
    return classifier.model_.provenance["figures"]


def own_gaps(classifier, X, y):
    model = classifier.model_
    gaps = reference.gaps(apply_scaling(model.scaling, X), model.cliques.centers, classifier.radii_)
    return np.where(classifier.clique_labels_ == y[:, None], gaps, np.inf)


@pytest.fixture(scope="module")
def default():
    return fit(*TRAIN)


def test_two_percent_of_the_rows_beat_all_of_them_and_the_builder(default):
    accuracy = default.score(*TEST)
    assert accuracy > KNeighborsClassifier(1).fit(*TRAIN).score(*TEST)
    assert accuracy > fit(*TRAIN, refine=False).score(*TEST) + 0.03
    assert figures(default)["held_out_accuracy"] == pytest.approx(accuracy, abs=0.04)
    assert figures(default)["held_out_rows"] == pytest.approx(500, abs=8)


def test_confidence_matches_accuracy(default):
    confidence = default.predict_proba(TEST[0]).max(axis=1)
    assert confidence.mean() == pytest.approx(default.score(*TEST), abs=0.04)


def test_a_positive_distance_means_unlike_the_training_rows(default):
    assert 0 < (default.kcliques(TEST[0], 1)[0] > 0).mean() < 0.05
    assert (default.kcliques(TEST[0] + 20 * X.std(axis=0), 1)[0] > 0).all()
    assert default.radii_.min() >= 0


def test_counts_describe_the_final_cliques(default):
    owners = own_gaps(default, *TRAIN).argmin(axis=1)
    np.testing.assert_array_equal(default.counts_, np.bincount(owners))
    assert default.counts_.min() >= 1


def test_a_shared_row_counts_in_every_clique_of_its_class_that_contains_it():
    classifier = fit(X[:400], Y[:400], 20, shared_rows=True)
    gaps = own_gaps(classifier, X[:400], Y[:400])
    members = (gaps <= 0) | (gaps == gaps.min(axis=1, keepdims=True))
    np.testing.assert_array_equal(classifier.counts_, members.sum(axis=0))


@pytest.mark.parametrize(("min_size", "least"), [(12, 12), (0.1, 14)])
def test_the_least_size_holds_after_refinement(min_size, least):
    classifier = fit(X[:600], Y[:600], 40, min_size=min_size)
    assert classifier.counts_.min() >= least
    assert classifier.counts_.sum() == 600
    assert len(classifier.counts_) >= 16


def test_a_budget_by_label_is_kept_by_each_class():
    classifier = fit(X[:900], Y[:900], {0: 2, 1: 9, 2: 1, 3: 4})
    assert np.bincount(classifier.clique_labels_).tolist() == [2, 9, 1, 4]


def test_budget_that_a_class_cannot_use_goes_to_the_others():
    rows = np.vstack([X[:300], np.tile(X[300:302], (300, 1))])
    classifier = fit(rows, np.repeat([0, 1], [300, 600]), 30, refine=False)
    assert np.bincount(classifier.clique_labels_).tolist() == [28, 2]


def test_cliques_move_to_the_classes_that_need_them():
    rng = np.random.default_rng(0)
    board, blob = rng.random((2000, 2)), rng.normal(5, 0.3, (4000, 2))
    y = np.append((4 * board).astype(int).sum(axis=1) % 2, np.full(4000, 2))
    built, refined = (fit(np.vstack([board, blob]), y, 24, refine=on) for on in (False, True))
    assert (refined.clique_labels_ < 2).sum() > (built.clique_labels_ < 2).sum()


def test_a_rare_class_is_still_found():
    centers = [[0, 0], [4, 0], [0, 3.5]]
    X, y = make_blobs([3000, 3000, 20], centers=centers, random_state=0)
    rare = np.random.default_rng(1).normal(centers[2], 1, (500, 2))
    assert (fit(X, y, 20).predict(rare) == 2).mean() > 0.6


def test_noise_features_lose_their_weight():
    rng = np.random.default_rng(0)
    X = rng.random((4000, 20))
    y = (3 * X[:, :2]).astype(int).sum(axis=1) % 2
    assert fit(X[:3000], y[:3000], 60).score(X[3000:], y[3000:]) > 0.9


def test_units_and_skew_are_scaled_away(default):
    warped = np.exp(X) * 10.0 ** np.arange(-5, 5)
    classifier = fit(warped[:2500], Y[:2500])
    assert classifier.model_.scaling.kind in ("log", "rank")
    assert classifier.score(warped[2500:], Y[2500:]) > default.score(*TEST) - 0.05


@pytest.mark.parametrize("scale", ["none", "standard", "log", "rank"])
def test_an_explicit_scale_learns_nothing(scale):
    built, refined = (fit(X[:500], Y[:500], scale=scale, refine=on) for on in (False, True))
    scaled = apply_scaling(refined.model_.scaling, X)
    np.testing.assert_array_equal(scaled, apply_scaling(built.model_.scaling, X))
    assert (scale == "none") == np.array_equal(scaled, X)


def test_an_offset_costs_no_accuracy():
    near, far = (fit(X[:900] + offset, Y[:900], scale="none") for offset in (0, 1.7e12))
    assert far.score(TEST[0] + 1.7e12, TEST[1]) == pytest.approx(near.score(*TEST), abs=0.03)
    assert figures(far)["refinement"]


def test_centres_for_the_center_rule_suit_a_plain_nearest_neighbour():
    wide = np.kron(DIGITS, np.ones(5))  # close to a subspace, where refinement then works
    classifier = fit(wide[:1300], DIGIT_LABELS[:1300], 30, scale="none", rule="center")
    assert np.ptp(classifier.radii_) == 0
    plain = KNeighborsClassifier(1).fit(classifier.centers_, classifier.clique_labels_)
    np.testing.assert_array_equal(plain.predict(wide), classifier.predict(wide))
    assert plain.score(wide[:1300], DIGIT_LABELS[:1300]) > 0.98
    assert plain.score(wide[1300:], DIGIT_LABELS[1300:]) > 0.92


@pytest.mark.parametrize("rule", ["vote", "potential"])
def test_refinement_serves_the_rule_asked_for(rule):
    built, refined = (fit(*TRAIN, 100, rule=rule, refine=on) for on in (False, True))
    assert refined.model_.rule.name == rule
    assert refined.score(*TEST) > built.score(*TEST) + 0.06


def test_auto_drops_radii_that_classify_badly():
    classifier = fit(DIGITS, DIGIT_LABELS, 100, builder="peel", refine=False)
    assert classifier.model_.rule.name != "nearest"
    assert np.ptp(classifier.radii_) > 0


def test_a_run_that_does_harm_is_discarded(monkeypatch):
    def scrambled(visits, state, *args):
        return type(state)(state.centers[::-1].copy(), state.radii, state.codes, state.energies)

    monkeypatch.setattr(
        rounds, "merge", lambda v, s, *a: scrambled(v, s) if a[-1].number == 0 else s
    )
    classifier = fit(X[:900], Y[:900])
    assert figures(classifier)["refinement"] is None
    assert classifier.score(*TEST) > 0.5


def test_lanes_lose_little_and_do_not_depend_on_threads(default, monkeypatch):
    monkeypatch.setattr(schedule, "_LANE_WORK", 1e8)
    one, two = (fit(*TRAIN, n_jobs=n_jobs) for n_jobs in (1, 2))
    np.testing.assert_array_equal(one.centers_, two.centers_)
    assert not np.array_equal(one.radii_, default.radii_)
    assert one.score(*TEST) > default.score(*TEST) - 0.02


@pytest.mark.parametrize(
    ("rows", "labels", "n_cliques"),
    [
        (X[:1], [0], 1),
        (X[:50], [0] * 50, 10),
        (X[:8], Y[:8], 8),
        (np.ones((60, 3)), [0, 1] * 30, 2),
        (np.tile(X[:2], (100, 1)), [0, 1] * 100, 2),
        (np.tile(X[:2], (100, 1)), [0, 0, 1, 1] * 50, 4),
        (X[:60] * 1e100, Y[:60], 10),
        (X[:60] * 1e-100, Y[:60], 10),
    ],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_degenerate_rows_fit(rows, labels, n_cliques):
    classifier = fit(rows, labels, 10)
    assert n_cliques - 1 <= len(classifier.radii_) <= n_cliques
    assert set(classifier.clique_labels_) == set(labels)
    assert np.isfinite(classifier.centers_).all()
    assert np.isfinite(classifier.predict_proba(rows)).all()


def test_wild_values_do_not_hide_the_feature_that_matters():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((12_000, 6))
    y = np.digitize(X[:, 0], [-1, 0, 1])
    X[rng.integers(len(X), size=30), 0] *= 1e5
    assert KNCClassifier(40).fit(X[:9000], y[:9000]).score(X[9000:], y[9000:]) > 0.97


def test_few_rows_are_cross_validated(monkeypatch):
    judged, judge = [], rounds._judge
    monkeypatch.setattr(rounds, "_judge", lambda rows, *a: judged.append(rows) or judge(rows, *a))
    KNCClassifier(20).fit(X[:300], Y[:300])
    seen = {row.tobytes() for rows in judged for row in rows.X}
    assert len(seen) == 300 - 4  # the first row of a class is never held out
