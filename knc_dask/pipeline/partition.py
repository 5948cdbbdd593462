"""Stage 2: the second and last pass over the source, which sorts its rows into shards by label."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from knc_dask.io.scratch import StoredRows
from knc_dask.io.sources.base import Piece, Source
from knc_dask.io.table.columns import find_columns, match_columns
from knc_dask.io.table.encode import encode_features
from knc_dask.io.table.labels import encode_labels, read_examples
from knc_dask.io.workspace import Workspace
from knc_dask.learn.budget import places
from knc_dask.learn.layout import Layout, scramble
from knc_dask.model.errors import UserError
from knc_dask.model.profile import Profile
from knc_dask.model.rows import Rows
from knc_dask.model.settings import FitSettings, TableSettings
from knc_dask.pipeline.exchange import Arrange, Manifest, Parts, Routed, join_manifests, send
from knc_dask.pipeline.memory import check_memory, fits_in_memory
from knc_dask.pipeline.runner import Future, Runner

MEDIAN_CELLS, MEDIAN_ROWS = 2**21, 2**18  # medians are exact up to this size, and sampled beyond


@dataclass(frozen=True, eq=False)
class _Recipe:
    """What each piece's task needs to turn its batches into rows."""

    profile: Profile
    layout: Layout
    features: list[str]
    weight: str | None
    missing: str
    class_factors: np.ndarray


class Training:
    """A source's rows, held by the workers as `shards` and as `stripes` (see `Layout`).

    Rows go to the workspace's scratch folder only if there is one and memory is too small.
    """

    def __init__(
        self,
        source: Source,
        table: TableSettings,
        profile: Profile,
        settings: FitSettings,
        runner: Runner,
        workspace: Workspace | None = None,
    ) -> None:
        check_memory(profile, settings, runner)
        self.runner, self.profile, self.settings = runner, profile, settings
        self.layout = Layout.plan(profile.class_counts, profile.schema.n_features)
        self._workspace = None if fits_in_memory(profile, runner) else workspace

        recipe = _Recipe(
            replace(profile, piece_counts=[]),
            self.layout,
            match_columns(source, profile.schema),
            find_columns(source, [table.weight])[0] if table.weight else None,
            table.missing,
            class_factors(profile, settings),
        )
        start = partial(self._send_pieces, source, recipe)
        # One more part than there are shards: a sample, for the medians.
        parts = self._exchange("Partition", start, self.layout.n_shards + 1, _by_class)
        self.fills: Future = parts.submit(len(parts) - 1, _medians, profile.means, profile.dtype)
        fills = self.fills if profile.n_missing else None
        self.shards = Parts(runner, parts.handles[:-1], parts.sizes[:-1], fills)

    @cached_property
    def stripes(self) -> Parts:
        """Dealt from the shards on first use, so they do not depend on how the source was cut."""
        shuffle = partial(_shuffled, seed=self.settings.seed)
        return self._exchange("Shuffle", self._send_shards, self.layout.n_stripes, shuffle)

    def _send_pieces(self, source: Source, recipe: _Recipe, folder: str | None) -> list[Future]:
        shared, seen, calls = (
            self.runner.share(recipe),
            np.zeros_like(self.profile.class_counts),
            [],
        )
        for number, (codes, counts) in enumerate(self.profile.piece_counts):
            if len(codes):
                ranks = np.stack([codes, seen[codes], seen[codes] + counts])
                calls.append((source.pieces[number], shared, ranks, number, folder))
                seen[codes] += counts
        return self.runner.submit_pieces(_send_piece, calls)

    def _send_shards(self, folder: str | None) -> list[Future]:
        shared, seed = self.runner.share(self.layout), self.settings.seed
        return [
            self.shards.submit(number, _send_shard, shared, seed, number, folder)
            for number in range(len(self.shards))
        ]

    def _exchange(
        self,
        stage: str,
        start: Callable[[str | None], list[Future]],
        n_parts: int,
        arrange: Arrange,
    ) -> Parts:
        if self._workspace is None:
            return Parts.in_memory(self.runner, start(None), n_parts, arrange, stage)
        name = stage.lower()
        folder = f"{self._workspace.url}/{name}"
        if (manifest := self._workspace.load(name, Manifest)) is None:
            manifest = join_manifests(self.runner.gather(start(folder), stage))
            self._workspace.save(name, manifest)
        stored = partial(StoredRows, folder, self.profile.dtype, self.profile.schema.n_features)
        return Parts.in_files(self.runner, manifest, stored, arrange)


def class_factors(profile: Profile, settings: FitSettings) -> np.ndarray:
    """What `class_weight` multiplies each class's weights by. Unnamed classes get 1."""
    if not isinstance(settings.class_weight, Mapping):
        totals = profile.class_weights
        return totals.mean() / totals if settings.class_weight else np.ones(len(totals))
    labels = profile.classes.to_pylist()
    # As in scikit-learn, a class may be absent from a fold, but a misspelt one is an error.
    unknown = set(settings.class_weight).difference(labels)
    if unknown and not set(settings.class_weight).issuperset(labels):
        raise UserError(f"class_weight names {unknown.pop()!r}, which labels no training row.")
    return np.array([settings.class_weight.get(label, 1) for label in labels], np.float64)


def _send_piece(
    piece: Piece, recipe: _Recipe, ranks: np.ndarray, number: int, folder: str | None
) -> dict[int, list[Rows]] | Manifest:
    return send(_route(piece, recipe, ranks), number, folder)


def _route(piece: Piece, recipe: _Recipe, ranks: np.ndarray) -> Routed:
    """`ranks` lists the piece's classes, then the first and the end rank of each."""
    profile, layout, schema = recipe.profile, recipe.layout, recipe.profile.schema
    seen, ends = np.zeros((2, len(profile.classes)), np.int64)
    seen[ranks[0]], ends[ranks[0]] = ranks[1:]
    step = -(-profile.n_rows // min(MEDIAN_ROWS, max(MEDIAN_CELLS // schema.n_features, 128)))
    columns = [*recipe.features, schema.label, *([recipe.weight] if recipe.weight else [])]
    changed = "The input changed while it was being read. Run again, or fit on a snapshot."

    for batch in piece.batches(columns):
        examples = read_examples(batch, schema.label, recipe.weight)
        if not len(examples.rows):
            continue
        encoded = encode_features(batch, recipe.features, schema, recipe.missing)
        if recipe.missing == "skip":
            examples = examples.keep(examples.pick(encoded.n_missing) == 0)
        codes = encode_labels(examples.labels, profile.classes)
        if (codes < 0).any():
            raise UserError(changed)
        X = examples.pick(encoded.X).astype(profile.dtype, copy=False)
        weights = examples.weights * recipe.class_factors[codes]
        rows = Rows(X, codes, weights, seen[codes] + places(codes))
        seen += np.bincount(codes, minlength=len(seen))
        if (seen > ends).any():
            raise UserError(changed)
        yield rows, layout.shards(rows)
        sample = rows.take(layout.positions(rows) % step == 0)
        yield sample, np.full(len(sample), layout.n_shards)
    if (seen != ends).any():
        raise UserError(changed)


def _send_shard(
    rows: Rows, layout: Layout, seed: int, number: int, folder: str | None
) -> dict[int, list[Rows]] | Manifest:
    return send([layout.stripes(rows, seed)], number, folder)


def _by_class(rows: Rows) -> Rows:
    """Pieces arrive in input order, so each class's ranks already ascend."""
    if (np.diff(rows.codes) >= 0).all():
        return rows
    return rows.take(np.argsort(rows.codes, kind="stable"))


def _shuffled(rows: Rows, seed: int) -> Rows:
    return rows.take(np.argsort(scramble(rows.codes.astype(np.int64) << 40 | rows.ranks, seed + 1)))


def _medians(rows: Rows, means: np.ndarray, dtype: str) -> np.ndarray:
    """Of each feature's finite values, in a precision that the rows' own type can hold."""
    floats = np.result_type(dtype, np.float32)
    values = np.ascontiguousarray(rows.X.T, floats)
    values = np.sort(np.where(np.isfinite(values), values, np.nan), axis=1)
    n_finite, features = np.isfinite(values).sum(axis=1), np.arange(len(values))
    low, high = values[features, (n_finite - 1) // 2], values[features, n_finite // 2]
    return np.where(n_finite > 0, low / 2 + high / 2, means).astype(floats).astype(np.float64)
