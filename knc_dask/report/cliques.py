"""Pictures of a model's cliques, and the page that shows them, whose size is bounded."""

import io
import math

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.image import imsave
from matplotlib.ticker import MaxNLocator, StrMethodFormatter
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from knc_dask.model.cliques import Cliques
from knc_dask.model.errors import UserError
from knc_dask.model.model import Model
from knc_dask.report.model import class_sizes, model_facts
from knc_dask.report.page import render
from knc_dask.report.plot import COLORS, GREY, encode, new_axes
from knc_dask.report.text import counted, label_text
from knc_dask.search.scale import invert_scaling

MAX_CIRCLES = 2_000
FAR_OUT = 5  # times the distance from the middle within which nine projected centres in ten lie
MAX_CLASS_ROWS = 100
MAX_IMAGES_PER_CLASS = 16
MAX_IMAGE_VALUES = 1_500_000  # of all centres shown as images

_ANGLES = np.linspace(0, 2 * np.pi, 72, endpoint=False)
_UNIT_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])


def model_page(model: Model, name: str, image_shape: tuple[int, ...] | None = None) -> bytes:
    """`image_shape` is (height, width) or (height, width, 3), for features that are pixels."""
    classes = class_sizes(model, MAX_CLASS_ROWS)
    codes = [figures["code"] for figures in classes]
    images = _center_images(model, codes, image_shape) if image_shape else []
    colors = np.full(len(model.classes), GREY)
    colored = np.sort(np.argsort(-model.class_counts, stable=True)[: len(COLORS)])
    colors[colored] = COLORS[: len(colored)]
    picture, caption = _draw_cliques(model, colors)
    return render(
        "model.html",
        model=model,
        name=name,
        rows=int(model.class_counts.sum()),
        facts=model_facts(model),
        classes=classes,
        colors=colors,
        legend=[(model.classes[code].as_py(), colors[code]) for code in colored],
        picture=picture,
        caption=caption,
        sizes=_draw_sizes(model.cliques),
        images=images,
    )


def _draw_cliques(model: Model, colors: np.ndarray) -> tuple[bytes, str]:
    """The cliques as circles, and a caption that says how to read them."""
    cliques = model.cliques.take(_largest_of_each_class(model.cliques, MAX_CIRCLES))
    cliques = cliques.take(np.argsort(colors[cliques.codes] != GREY, stable=True))  # grey beneath
    axes = new_axes(10, 6.2)
    if model.schema.n_features == cliques.centers.shape[1] == 2:
        points = invert_scaling(model.scaling, cliques.centers)
        outlines = _outlines(cliques.centers, cliques.radii)
        outlines = invert_scaling(model.scaling, outlines.reshape(-1, 2)).reshape(outlines.shape)
        names = [
            label_text(column.name) + (f" [{i}]" if column.width > 1 else "")
            for column in model.schema.columns
            for i in range(column.width)
        ]
        caption = (
            "Drawn to scale in the input's units; the model's scaling may stretch the circles."
        )
    else:
        points = _project(cliques.centers)
        lengths = np.hypot(*points.T)
        near = lengths <= FAR_OUT * (np.quantile(lengths, 0.9) or np.inf)
        cliques, points = cliques.take(near), points[near]
        shrink = _shrink_to_fit(points, cliques.radii)
        outlines = _outlines(points, cliques.radii * shrink)
        names = ["first component", "second component"]
        axes.set_aspect("equal", adjustable="datalim")
        caption = "Projected on the two directions along which most centres spread."
        caption += " Circles that overlap here may be far apart."
        if shrink < 1:
            caption += f" Radii are drawn {1 / shrink:,.1f} times smaller, to keep them distinct."
        if not near.all():
            caption += f" Far outside the picture: {counted(int((~near).sum()), 'clique')}."
    if len(model.cliques) > MAX_CIRCLES:
        caption += f" Only the {MAX_CIRCLES:,} with the most rows, class by class, are drawn."
    fills = colors[cliques.codes].tolist()
    faces, edges = to_rgba_array(fills, 0.18), to_rgba_array(fills, 0.75)
    axes.add_collection(PolyCollection(list(outlines), facecolors=faces, edgecolors=edges, lw=0.7))
    axes.scatter(points[:, 0], points[:, 1], s=7 if len(cliques) < 500 else 2, c=fills, lw=0)
    axes.set_xlabel(names[0], parse_math=False)
    axes.set_ylabel(names[1], parse_math=False)
    return encode(axes, "png"), caption


def _largest_of_each_class(cliques: Cliques, limit: int) -> np.ndarray:
    """Indices: each class's largest clique, then each one's second largest, and so on."""
    order = np.lexsort((-cliques.counts, cliques.codes))
    codes = cliques.codes[order]
    places = np.arange(len(order)) - np.searchsorted(codes, codes)
    return order[np.lexsort((-cliques.counts[order], places))[:limit]]


def _outlines(points: np.ndarray, radii: np.ndarray) -> np.ndarray:
    return points[:, None] + radii[:, None, None] * _UNIT_CIRCLE


def _project(centers: np.ndarray) -> np.ndarray:
    """Two principal components, found from directions alone so that outliers cannot claim them."""
    centred = centers - np.median(centers, axis=0)
    _, _, axes = randomized_svd(normalize(centred), min(2, *centred.shape), random_state=0)
    return np.pad(centred @ axes.T, ((0, 0), (0, 2 - len(axes))))


def _shrink_to_fit(points: np.ndarray, radii: np.ndarray) -> float:
    """The factor on the radii at which the circles' area is about that of the cloud of centres.

    In many dimensions a radius exceeds the spread along any two, and true shadows merge in a blot.
    """
    cloud, circles = 3 * points.std(0).prod(), (radii**2).sum()
    return math.sqrt(cloud / circles) if 0 < cloud < circles else 1.0


def _draw_sizes(cliques: Cliques) -> bytes:
    axes = new_axes(10, 2.4)
    counts = np.rint(cliques.counts)
    width = math.ceil((counts.max() + 1) / 60)
    edges = np.arange(0, counts.max() + width + 1, width) - 0.5
    axes.hist(counts, edges.tolist(), color=COLORS[0], rwidth=0.9)
    axes.set(xlabel="rows in the clique", ylabel="cliques")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True))
        axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    return encode(axes, "png")


def _center_images(
    model: Model, codes: list[int], shape: tuple[int, ...]
) -> list[tuple[object, list[tuple[bytes, float]]]]:
    """For each of those classes, its label and its largest cliques as (PNG, count)."""
    n_values = model.schema.n_features
    if math.prod(shape) != n_values:
        raise UserError(
            f"An image of {'x'.join(map(str, shape))} has {math.prod(shape):,} values, but the "
            f"model has {n_values:,} features. Give a shape with that many."
        )
    cliques = model.cliques.take(np.isin(model.cliques.codes, codes))
    limit = min(MAX_IMAGE_VALUES // n_values, 500)
    cliques = cliques.take(_largest_of_each_class(cliques, limit))
    pixels = invert_scaling(model.scaling, cliques.centers)
    # Refined centres overshoot the pixels' range here and there, which would wash out the rest.
    low, high = np.percentile(pixels, [0.5, 99.5])
    pixels = np.clip((pixels - low) / ((high - low) or 1), 0, 1).reshape(-1, *shape)
    shown = {code: np.flatnonzero(cliques.codes == code)[:MAX_IMAGES_PER_CLASS] for code in codes}
    return [
        (model.classes[code].as_py(), [(_png(pixels[i]), cliques.counts[i]) for i in indices])
        for code, indices in shown.items()
        if len(indices)
    ]


def _png(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    imsave(buffer, pixels, 0, 1, "gray", format="png")
    return buffer.getvalue()
