"""What became of a run that makes a model's next version."""

from dataclasses import dataclass, field

from knc_dask.model.model import Model
from knc_dask.pipeline.gate import Verdict


@dataclass(frozen=True)
class Outcome:
    """What a reduction and an update both end in."""

    url: str
    model: Model = field(repr=False)  # the new version, or the one that made the run needless
    verdict: Verdict | None  # None if nothing had changed
    pruned: list[str] = field(default_factory=list)  # the old versions deleted

    @property
    def status(self) -> str:
        """One of promoted, rejected and unchanged."""
        return self.verdict.status if self.verdict else "unchanged"

    @property
    def reason(self) -> str:
        """What the gate found, if there was one."""
        return self.verdict.reason if self.verdict else ""

    @property
    def version(self) -> str:
        return str(self.model.version)

    def _storage_lines(self, verdict: Verdict) -> list[str]:
        lines = [f"Stored as version {self.version} of {self.url}."]
        lines += verdict.lines(self.url, self.version)
        if self.pruned:
            lines.append(f"Old versions deleted: {', '.join(self.pruned)}.")
        return lines


@dataclass(frozen=True)
class ReduceSummary(Outcome):
    """What a reduction did."""

    timings: dict[str, float] = field(default_factory=dict)  # seconds per stage

    @property
    def rows(self) -> int:
        return int(self.model.class_counts.sum())

    @property
    def notes(self) -> list[str]:
        """What was done with the table's columns and rows."""
        if self.verdict is None:
            return []
        provenance = self.model.provenance
        notes = list(provenance["notes"])
        if filled := provenance["figures"].get("filled_values"):
            notes.append(f"Missing values filled with the training median: {filled:,}.")
        if holdout := provenance.get("holdout"):
            notes.append(f"About {holdout['share']:.0%} of the rows were left out for the gate.")
        return notes

    def lines(self) -> list[str]:
        """The summary as sentences."""
        if self.verdict is None:
            return [f"The table and settings are those of version {self.version}; nothing to do."]
        model, figures = self.model, self.model.provenance["figures"]
        lines = [
            f"Reduced {self.rows:,} rows in {len(model.classes):,} classes to "
            f"{len(model.cliques):,} cliques, {self.rows / len(model.cliques):,.0f}x fewer."
        ]
        if figures.get("held_out_accuracy") is not None:
            lines.append(
                f"Held-out accuracy: {figures['held_out_accuracy']:.2%} on "
                f"{figures['held_out_rows']:,} rows."
            )
        lines.append(f"Rule: {model.rule.name}. Scaling: {model.scaling.kind}.")
        return lines + self._storage_lines(self.verdict)
