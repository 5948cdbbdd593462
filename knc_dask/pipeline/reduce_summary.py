"""What became of a reduction."""

from dataclasses import dataclass, field

from knc_dask.model.model import Model


@dataclass(frozen=True)
class ReduceSummary:
    """The outcome of one run."""

    url: str
    model: Model = field(repr=False)  # the new version, or the one that made a fit needless
    status: str  # "promoted", "rejected" or "unchanged"
    reason: str = ""  # the gate's
    pruned: list[str] = field(default_factory=list)  # the old versions deleted
    timings: dict[str, float] = field(default_factory=dict)  # seconds per stage

    @property
    def version(self) -> str:
        return str(self.model.version)

    @property
    def rows(self) -> int:
        return int(self.model.class_counts.sum())

    @property
    def reduction_factor(self) -> float:
        return self.rows / len(self.model.cliques)

    @property
    def notes(self) -> list[str]:
        """What was done with the table's columns and rows."""
        if self.status == "unchanged":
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
        if self.status == "unchanged":
            return [f"The table and settings are those of version {self.version}; nothing to do."]
        model, figures = self.model, self.model.provenance["figures"]
        lines = [
            f"Reduced {self.rows:,} rows in {len(model.classes):,} classes to "
            f"{len(model.cliques):,} cliques, {self.reduction_factor:,.0f}x fewer."
        ]
        if figures.get("held_out_accuracy") is not None:
            lines.append(
                f"Held-out accuracy: {figures['held_out_accuracy']:.2%} on "
                f"{figures['held_out_rows']:,} rows."
            )
        lines.append(f"Rule: {model.rule.name}. Scaling: {model.scaling.kind}.")
        lines.append(f"Stored as version {self.version} of {self.url}.")
        if self.status == "rejected":
            lines.append(f"The gate rejected it, so the current version stays. {self.reason}")
            lines.append(f"To use it anyway: knc rollback {self.url} --to {self.version}")
        elif self.reason:
            lines.append(f"It passed the gate. {self.reason}")
        if self.pruned:
            lines.append(f"Old versions deleted: {', '.join(self.pruned)}.")
        return lines
