"""How labels, shares and rules read, in the terminal and on pages alike."""

import math

from knc_dask.model.settings import Rule


def label_text(label: object, most_chars: int = 40) -> str:
    """A short form of a user's label or column name, with control characters spelled out."""
    text = str(label)
    if len(text) > most_chars:  # labels often differ only at their ends
        text = text[: most_chars // 2] + "…" + text[-((most_chars - 1) // 2) :]
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def percent(share: float | None) -> str:
    return "-" if share is None or math.isnan(share) else f"{share:.2%}"


def counted(count: int, noun: str) -> str:
    """Such as "1 row", "2,000 rows" or "3 classes"."""
    ending = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{ending}"


def rule_text(rule: Rule) -> str:
    if rule.name in ("center", "nearest"):
        return rule.name
    weights = "" if rule.weighting == "uniform" else f", by {rule.weighting}"
    return f"{rule.name} ({f'k={rule.k}' if rule.k else 'all cliques'}{weights})"
