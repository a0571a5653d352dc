"""What all figures share: size, colours, axes, the legend, and the way they are saved."""

import io
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from leastwise_reports.records import Run

TEXT_COLOR, MUTED_COLOR, GRID_COLOR = "#1f2328", "#6b7280", "#e3e5e8"
# After Okabe and Ito's palette for colour-blind readers, at a lightness that shows on white and on black.
_COLORS = ("#2f7fc9", "#e0701a", "#12a07a", "#c765a0", "#b89b00", "#4db3dd", "#8a6bd1", "#a3714f")
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)))
_MARKERS = "osD^"
_WIDTH, _AXES_HEIGHT, _LEGEND_ROW_HEIGHT = 4.8, 2.75, 0.175
_MAX_LABEL_LENGTH = 56  # A longer label would be wider than the figure.
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")

STYLE: dict[Any, Any] = {
    "font.size": 9,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.7,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": GRID_COLOR,
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.2,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "legend.borderpad": 0,
    "legend.labelspacing": 0.45,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.5,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), TEXT_COLOR),
    **dict.fromkeys(("axes.edgecolor", "xtick.color", "ytick.color"), MUTED_COLOR),
}

Styles = dict[str, dict[str, Any]]


class RenderedFigure(NamedTuple):
    """A figure as SVG and optionally PDF, with its headings."""

    name: str
    section: str
    title: str
    caption: str
    svg: str
    pdf: bytes | None


def assign_line_styles(runs: list[Run]) -> Styles:
    """A colour, dash and marker for each solver. The default solver is drawn in the text colour."""
    labels = dict.fromkeys(run.label for run in runs)
    auto_style = {"color": TEXT_COLOR, "linestyle": "-", "marker": "o", "zorder": 3}
    styles: Styles = {"auto": auto_style} if "auto" in labels else {}
    for index, label in enumerate(label for label in labels if label != "auto"):
        cycle, color_index = divmod(index, len(_COLORS))
        styles[label] = {"color": _COLORS[color_index], "linestyle": _DASHES[cycle % 4], "marker": _MARKERS[cycle % 4]}
    return styles


class Chart:
    """One pair of axes, with the legend beneath."""

    def __init__(self, name: str, section: str, title: str, caption: str, styles: Styles) -> None:
        self.heading, self.styles = (name, section, title, caption), styles
        self.figure = Figure()
        self.axes = self.figure.add_subplot()
        self.lines: dict[str, Line2D] = {}

    def plot(self, label: str, x: Any, y: Any, **overrides: Any) -> None:
        """Draw a solver's line. Its id lets the page highlight it."""
        if len(x):
            (line,) = self.axes.plot(x, y, gid=self._get_series_id(label), **(self.styles[label] | overrides))
            self.lines.setdefault(label, line)

    def set_log_axis(
        self, axis_name: str, label: str, values: Sequence[float], format_tick: Callable[[float], str] | None = None
    ) -> None:
        """A logarithmic axis over these values, with ticks at powers of ten, labelled by `format_tick` if given."""
        low, high = math.log10(min(values, default=1)), math.log10(max(values, default=1))
        high = max(high, low + 1)
        margin = 0.025 * (high - low)
        powers = MaxNLocator(8, steps=[1, 2, 4, 5, 10], integer=True, min_n_ticks=1).tick_values(low, high)
        ticks = {10.0**power: _format_power_of_ten(int(power)) for power in np.clip(np.round(powers), -300, 300)}
        if high - low < 2.2 and format_tick:  # About two decades: too few powers of ten, so add ticks at 2 and 5.
            ticks = dict.fromkeys(np.outer(10.0 ** np.arange(low // 1, high), [1, 2, 5]).ravel(), "")
        if format_tick:
            ticks = {value: format_tick(value) for value in ticks}
        self.axes.set(**{f"{axis_name}scale": "log", f"{axis_name}label": label})
        axis = getattr(self.axes, f"{axis_name}axis")
        axis.set_ticks(list(ticks), list(ticks.values()))
        axis.set_minor_locator(NullLocator())
        self.axes.set(**{f"{axis_name}lim": (10 ** (low - margin), 10 ** (high + margin))})

    def render(self, pdf: bool) -> RenderedFigure:
        """Add the legend, make room for it, and save."""
        labels = [label for label in self.styles if label in self.lines]
        texts = [label if len(label) <= _MAX_LABEL_LENGTH else label[: _MAX_LABEL_LENGTH - 1] + "…" for label in labels]
        columns = min(len(labels), 4, max(1, 66 // (max(map(len, texts)) + 5)))
        legend_height = _LEGEND_ROW_HEIGHT * math.ceil(len(labels) / columns) + 0.1
        height = legend_height + _AXES_HEIGHT + 0.68
        self.figure.set_size_inches(_WIDTH, height)
        self.axes.set_position((0.135, (legend_height + 0.48) / height, 0.815, _AXES_HEIGHT / height))
        legend = self.figure.legend([self.lines[label] for label in labels], texts, loc="lower center", ncols=columns)
        for label, text in zip(labels, legend.get_texts()):
            text.set_gid(self._get_series_id(label))
        with matplotlib.rc_context({"svg.hashsalt": self.heading[0]}):
            svg = self._export("svg", {"Date": None, "Creator": None, "Format": None, "Type": None}).decode()
        return RenderedFigure(*self.heading, svg, self._export("pdf", {"CreationDate": None}) if pdf else None)

    def _get_series_id(self, label: str) -> str:
        return f"series-{list(self.styles).index(label)}"

    def _export(self, file_format: str, metadata: dict[str, None]) -> bytes:
        file = io.BytesIO()
        self.figure.savefig(file, format=file_format, metadata=metadata, transparent=True)
        return file.getvalue()


def _format_power_of_ten(power: int) -> str:
    return {0: "1", 1: "10"}.get(power) or "10" + str(power).translate(_SUPERSCRIPTS)
