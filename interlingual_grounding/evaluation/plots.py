"""Plots of words in each space, of training curves, and of scores with their intervals."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator

from ..errors import InputError
from ..files import StrPath, write_output
from ..immutable import Array
from ..pretrained import GroundedVectors
from ..progress import escape_control_characters
from ..vectors.linalg import fit_procrustes
from .metrics import MAIN_METRICS
from .report import Report

_STYLE: Any = {
    "text.parse_math": False,  # dollar signs in a word are literal
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.family": "DejaVu Sans",  # bundled with Matplotlib, and covers Arabic
}
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_LABEL_OFFSETS = [(step + 1) // 2 * 4 * (-1) ** step for step in range(60)]  # vertical, in points: 0, -4, 4, -8, ...


@contextmanager
def _write_figure(path: StrPath, width: float, height: float) -> Iterator[Figure]:
    """Yield an empty figure, and save it to `path` when the block ends."""
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{path} must end in .png, .svg or .pdf.")
    with matplotlib.rc_context(_STYLE):
        yield (figure := Figure((width, height), layout="constrained"))
        for text in figure.findobj(Text):
            text.set_text(escape_control_characters(text.get_text()))
        with write_output(path) as temporary_path:
            figure.savefig(temporary_path, dpi=130)


def _add_legend(figure: Figure, artists: Sequence[Any], location: Any, column_count: int = 1) -> None:
    """Add a legend with explicit labels, since Matplotlib drops a label that starts with an underscore."""
    figure.legend(artists, [artist.get_label() for artist in artists], loc=location, ncols=column_count, frameon=False)


def _get_color(index: int) -> str:
    return _COLORS[index % len(_COLORS)]


def _annotate_points(axes: Any, labels: Iterable[tuple[str, Array, str]]) -> None:
    """Draw each label at the smallest vertical offset at which it overlaps no earlier label."""
    boxes: list[Any] = []
    for word, point, color in labels:
        arrow = {"arrowstyle": "-", "color": color, "linewidth": 0.4, "shrinkA": 0}
        style = {"textcoords": "offset points", "color": color, "va": "center", "arrowprops": arrow}
        label = axes.annotate(escape_control_characters(word), point, (6, 0), **style)
        for offset in _LABEL_OFFSETS:
            label.set_position((6, offset))
            label.update_positions(axes.figure.canvas.get_renderer())
            box = Text.get_window_extent(label)
            if not any(map(box.overlaps, boxes)):
                break
        boxes.append(box)


def plot_words(
    model: GroundedVectors,
    words: Mapping[str, Sequence[str]],
    path: StrPath,
    spaces: Sequence[str] = ("text", "grounded"),
) -> None:
    """Plot `words`, which are keyed by language, in two dimensions, with one panel per space."""
    all_words = [word for word_list in words.values() for word in word_list]
    if len(all_words) < 3:
        raise InputError(f"`words` must contain at least three words. Received: {all_words}.")
    projections = [model.project_words(words, space) for space in spaces]
    # The orientation of principal components is arbitrary, so all panels are rotated to match the first.
    projections = [points @ fit_procrustes(points, projections[0]) for points in projections]
    language_ids = np.arange(len(words)).repeat(list(map(len, words.values())))
    with _write_figure(path, 5.5 * len(spaces), 5) as figure:
        FigureCanvasAgg(figure)
        [panels] = figure.subplots(1, len(spaces), sharex=True, sharey=True, squeeze=False)
        for axes, points, space in zip(panels, projections, spaces, strict=True):
            for index, language in enumerate(words):
                axes.scatter(*points[language_ids == index].T, s=14, color=_get_color(index), label=language)
            axes.set(title=f"{space.capitalize()} vectors", xticks=[], yticks=[])
            axes.margins(0.16)
        _add_legend(figure, list(panels[0].collections), "outside lower center", len(words))
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
        for axes, points in zip(panels, projections, strict=True):
            _annotate_points(axes, zip(all_words, points, map(_get_color, language_ids.tolist()), strict=True))


def plot_curves(models: Mapping[str, GroundedVectors], path: StrPath) -> None:
    """Plot the training and validation loss by epoch. A ring marks the best epoch, whose weights were saved."""
    with _write_figure(path, 9, 4.2) as figure:
        axes = figure.subplots()
        for index, (label, model) in enumerate(models.items()):
            if not (history := model.info.get("history")):
                raise InputError(f"{label} has no training history.")
            training = [(entry["epoch"], entry["loss"]) for entry in history if entry["loss"] is not None]
            validation = [(entry["epoch"], entry["validation_loss"]) for entry in history]
            for points, style, name in ((training, ":", "training"), (validation, ".-", "validation")):
                axes.plot(*zip(*points, strict=True), style, color=_get_color(index), label=f"{label}, {name}")
            best_point = next(point for point in validation if point[0] == model.info["best_epoch"])
            axes.scatter(*best_point, s=90, facecolor="none", edgecolor=_get_color(index))
        axes.set(xlabel="epoch", ylabel="loss, summed over languages")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        _add_legend(figure, axes.get_lines(), "outside right upper")


def plot_scores(report: Report, path: StrPath) -> None:
    """Plot each set's main metric for every model, with its 95% interval."""
    rows = [row for row in report.rows if row.metric == MAIN_METRICS[row.task]]
    keys, models = list(dict.fromkeys(row.key for row in rows)), list(dict.fromkeys(row.model for row in rows))
    with _write_figure(path, 8, 1.4 + len(keys) * (0.14 + 0.09 * len(models))) as figure:
        axes = figure.subplots()
        for index, model in enumerate(models):
            model_rows = [row for row in rows if row.model == model and row.score is not None]
            heights = [keys.index(row.key) + 0.8 * ((index + 0.5) / len(models) - 0.5) for row in model_rows]
            scores, lows, highs = np.array([(row.score, row.low, row.high) for row in model_rows]).reshape(-1, 3).T
            color, marker = _get_color(index), "osD^"[index // len(_COLORS) % 4]
            axes.hlines(heights, lows, highs, color=color, linewidth=1.2)
            axes.plot(scores, heights, marker, markersize=4, color=color, label=model)
        missing_keys = {row.key for row in rows if row.score is None}
        titles = [f"{key[1]} {key[2]} ({key[3]}){', missing' if key in missing_keys else ''}" for key in keys]
        for position in range(0, len(keys), 2):
            axes.axhspan(position - 0.5, position + 0.5, color="0.95", zorder=0)
        axes.set(yticks=range(len(keys)), yticklabels=titles, ylim=(len(keys) - 0.5, -0.5), xlabel="score × 100")
        _add_legend(figure, axes.get_lines(), "outside upper center", min(len(models), 3))
