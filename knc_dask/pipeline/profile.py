"""Stage 1: the schema, class counts and feature statistics, in one pass."""

from dataclasses import replace

from knc_dask.io.sources.base import Source
from knc_dask.io.table.columns import Roles, assign_roles
from knc_dask.io.table.survey import make_profile, survey_piece
from knc_dask.model.profile import Profile
from knc_dask.model.schema import Schema
from knc_dask.model.settings import TableSettings
from knc_dask.pipeline.runner import Runner


def profile_source(source: Source, table: TableSettings, runner: Runner) -> Profile:
    roles = assign_roles(source, table)
    profile = _survey(source, roles, None, runner)
    if table.missing != "skip" or not profile.n_missing:
        return profile

    # Which rows are incomplete is known only once the features are, so count again.
    features = {column.name: roles.candidates[column.name] for column in profile.schema.columns}
    complete = _survey(
        source, replace(roles, candidates=features, asked=True), profile.schema, runner
    )
    skipped = f"Rows skipped for a missing value: {profile.n_rows - complete.n_rows:,}."
    return replace(complete, notes=(*profile.notes, skipped))


def _survey(source: Source, roles: Roles, complete_in: Schema | None, runner: Runner) -> Profile:
    shared = runner.share(roles), runner.share(complete_in)
    tasks = runner.submit_pieces(survey_piece, [(piece, *shared) for piece in source.pieces])
    return make_profile(runner.gather(tasks, "Profile"), roles, source.name)
