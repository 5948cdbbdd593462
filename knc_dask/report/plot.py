"""The look that all plots share. Matplotlib's object API only, so no window and no backend."""

import io

from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Tableau's palette, with its grey kept back for whatever has no colour of its own.
COLORS = (
    *("#4e79a7", "#f28e2b", "#e15759", "#59a14f", "#b07aa1", "#edc948", "#499894"),
    *("#d37295", "#9c755f", "#a0cbe8", "#8cd17d", "#ffbe7d", "#d4a6c8", "#b6992d"),
)
GREY = "#bab0ac"
INK = "#1f2933"


def new_axes(width_inches: float, height_inches: float) -> Axes:
    axes = Figure((width_inches, height_inches), layout="constrained").add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color("#9aa5b1")
    axes.tick_params(which="both", color="#9aa5b1", labelcolor=INK)
    axes.grid(color="#e4e7eb", linewidth=0.7)
    axes.set_axisbelow(True)
    return axes


def encode(axes: Axes, kind: str) -> bytes:
    """The figure as "svg", or as "png", whose size does not depend on how much is drawn."""
    buffer = io.BytesIO()
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(buffer, format=kind, dpi=160)
    return buffer.getvalue()
