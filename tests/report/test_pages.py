import csv
import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pyarrow as pa
import pytest

from knc_dask.model.cliques import Cliques
from knc_dask.model.errors import UserError
from knc_dask.model.evaluation import Evaluation
from knc_dask.model.schema import Column
from knc_dask.model.settings import FitSettings, Rule
from knc_dask.model.sweep import Baseline, Estimate, Result, Sweep
from knc_dask.report.cliques import model_page
from knc_dask.report.evaluation import confusion_matrix, evaluation_page
from knc_dask.report.sweep import verdict, write_sweep
from tests.io.models import full_model, plain_model

ODD = ["<script>x</script>", r"$\nope{$", "[bold]", "=1+1"]


class Page(HTMLParser):
    """A page's text and images, once it is known to hold no script and to need no other file."""

    def __init__(self, page):
        super().__init__()
        self.texts, self.images = [], []
        self.feed(page.decode())
        assert not re.search(rb"https?://|url\(|@import", page)

    def handle_starttag(self, tag, attrs):
        assert tag not in ("script", "link", "a", "iframe")
        if tag == "img":
            self.images.append(dict(attrs)["src"])
            assert self.images[-1].startswith("data:image/")

    def handle_data(self, data):
        self.texts.append(data)


def evaluation_of(labels, cells):
    return Evaluation(labels, len(labels), *np.array(cells).T, Rule(), 0, 0)


def sweep_of(accuracies, tolerance=0.5):
    results = [
        Result(FitSettings(n), "auto", Rule(), Estimate(mean, 0.002), mean, n, 80 * n, 1, 0.1, 3)
        for n, mean in accuracies.items()
    ]
    baselines = Baseline("none", Estimate(0.7)), Baseline("standard", Estimate(0.9))
    return Sweep(tuple(results), baselines, tolerance, ODD[0], "test", 1, 3, 5000, 1000, 1)


def test_labels_and_column_names_stay_text():
    model = plain_model(pa.array(ODD))
    columns = Column(ODD[0], "number"), Column(ODD[1], "number")
    model = replace(model, schema=replace(model.schema, columns=columns))
    evaluation = evaluation_of(ODD, [(0, 1, 5), (2, 2, 1), (3, -1, 1)])
    for page in (model_page(model, ODD[0]), evaluation_page(evaluation, *ODD[:3])):
        assert set(ODD) <= set(Page(page).texts)


def test_pages_stay_small_for_ten_thousand_classes_and_a_hundred_thousand_cliques():
    rng, c, m = np.random.default_rng(0), 10_000, 100_000
    cliques = Cliques(rng.normal(size=(m, 2)), rng.random(m), np.ones(m), np.arange(m) % c)
    page = model_page(plain_model(pa.array(range(c)), cliques=cliques), "model", (1, 2))
    assert len(page) < 3_000_000

    cells = [(i, (i + shift) % c, 1 + i * shift) for i in range(c) for shift in (0, 1)]
    page = evaluation_page(evaluation_of(list(range(c)), cells), "data", "model", "v1")
    assert len(page) < 100_000
    assert "9999" in Page(page).texts  # the class with the most errors


def test_part_of_the_confusion_matrix_keeps_the_largest_mistakes_and_every_row():
    cells = [(0, 0, 90), (1, 1, 7), (1, 3, 5), (1, 0, 2), (3, 3, 4), (3, -1, 1), (2, 0, 1)]
    matrix = confusion_matrix(evaluation_of(list("abcd"), cells), 2)
    assert matrix.columns == ["b", "d", "(other)"]
    assert matrix.counts == [[7, 5, 2], [0, 4, 1]]


def test_centres_become_images_of_the_given_shape():
    assert len(Page(model_page(full_model(), "model", (1, 5))).images) == 2 + 6
    with pytest.raises(UserError, match=r"4 values.*5 features"):
        model_page(full_model(), "model", (2, 2))


def test_a_lone_clique_can_be_drawn():
    model = full_model()
    assert len(Page(model_page(replace(model, cliques=model.cliques.take([0])), "m")).images) == 2


def test_a_sweep_names_the_smallest_model_within_tolerance_of_the_stronger_baseline(tmp_path):
    accuracies = {1000: 0.93, 10: 0.8, 100: 0.895}
    write_sweep(sweep_of(accuracies), str(tmp_path))

    rows = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert [(r["budget"], r["accuracy"]) for r in rows if r["recommended"] == "True"] == [
        ("100", "0.895")
    ]
    assert ODD[0] in Page((tmp_path / "report.html").read_bytes()).texts
    assert sweep_of(accuracies, tolerance=0).smallest.cliques == 1000
    assert verdict(sweep_of({10: 0.8}))[-1].startswith("No model is within 0.5 points of 90.00%")
