"""The figures of a scoring run."""

from dataclasses import dataclass

from knc_dask.model.settings import Rule


@dataclass(frozen=True)
class ScoreSummary:
    """What one run did, in plain Python values."""

    out: str
    version: str  # of the model
    rule: Rule
    rows: int
    files: int  # of the input, read by this run
    unscored: int  # rows with a null prediction
    filled: int  # missing values
    unseen: int  # category values that training did not have
    class_rows: dict[str, int]  # by predicted label
    outside_share: float | None  # of the predicted rows, those at a distance above zero
    training_outside_share: float | None  # the same share in training
    resumed_rows: int  # that an interrupted run had already scored
    timings: dict[str, float]  # seconds per step
    notes: tuple[str, ...]

    @property
    def seconds(self) -> float:
        return sum(self.timings.values())

    def lines(self) -> list[str]:
        """The summary as sentences."""
        if not self.rows:
            return [f"There are no new rows to score; {self.out} is as it was."]
        rule = self.rule.name if self.rule.k == 1 else f"{self.rule.name}, k = {self.rule.k}"
        steps = ", ".join(f"{step} {seconds:.1f} s" for step, seconds in self.timings.items())
        lines = [
            f"Scored {self.rows:,} rows into {self.out}.",
            f"Model version: {self.version}. Rule: {rule}.",
            f"Time: {self.seconds:.1f} s ({steps}).",
        ]
        counts = {
            "Rows taken over from an interrupted run": self.resumed_rows,
            "Missing values filled with the training median": self.filled,
            "Unseen category values, encoded as all zeros": self.unseen,
            "Rows left with a null prediction for missing values": self.unscored,
        }
        lines += [f"{title}: {count:,}." for title, count in counts.items() if count]
        if self.outside_share is not None:
            usual = self.training_outside_share
            beside = "" if usual is None else f", against {usual:.1%} in training"
            lines.append(f"Rows outside every clique: {self.outside_share:.1%}{beside}.")
        return lines
