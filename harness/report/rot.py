"""The report's section on context rot: rot.csv, rot_lengths.csv, a sentence per curve, and the figures."""

import math
import textwrap
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from context_trials.harness.analysis.rot import LINE, NAMES, UNANSWERED, Curve, find_curves
from context_trials.harness.core.notices import one_line
from context_trials.harness.report.drawing import is_narrow, panel_grid, resize
from context_trials.harness.report.section import Chart, Colours, Section, table_section

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

DROP = ["effective_length", "cliff_from", "cliff_to"]
RANGE = ["shortest", "longest", "overflow_from", "skipped_from"]
COLUMNS = [*NAMES, *DROP, "drop_found", "cliff_drop", "cliff_p", "unit", *RANGE]
COLUMNS += ["score_shortest", "score_longest", "tasks", "finding"]


def rot_section(episodes: pd.DataFrame) -> Section | None:
    curves = find_curves(episodes)
    if not curves:
        return None
    table = pd.DataFrame(map(_row, curves), columns=COLUMNS).astype(dict.fromkeys(DROP + RANGE, "Int64"))
    points = pd.concat([curve.points.reset_index().assign(**curve.names) for curve in curves])
    points = points[[*NAMES, *points.columns.drop(NAMES)]].reset_index(drop=True)
    sentences = [f"{curve.title}: {text}" for curve, text in zip(curves, table["finding"], strict=True)]
    return table_section("Context rot", sentences, {"rot": table, "rot_lengths": points}, rot_charts(curves))


def _row(curve: Curve) -> dict[str, object]:
    lengths, drop, points = curve.lengths, curve.drop, curve.points
    sentences = _effective_length_sentence(curve), _cliff_sentence(curve), *_remarks(curve)
    row: dict[str, object] = {
        **curve.names,
        "drop_found": int(drop.fallen is not None),
        "unit": curve.unit,
        "overflow_from": _first_length_with(points, "overflow"),
        "skipped_from": _first_length_with(points, "skipped"),
        "tasks": len(curve.grid),
        "finding": " ".join(filter(None, sentences)),
    }
    if lengths:
        row |= {"shortest": lengths[0], "score_shortest": points["score"][lengths[0]]}
        row |= {"longest": lengths[-1], "score_longest": points["score"][lengths[-1]]}
    if drop.fallen is not None:
        row["effective_length"] = lengths[drop.fallen - 1]
    if drop.cliff is not None:
        row |= {"cliff_from": lengths[drop.cliff], "cliff_to": lengths[drop.cliff + 1]}
        row |= {"cliff_drop": drop.size, "cliff_p": drop.p}
    return row


def _first_length_with(points: pd.DataFrame, count: str) -> int | None:
    return next((int(length) for length in points.index[points[count] > 0]), None)


def _effective_length_sentence(curve: Curve) -> str:
    lengths, fallen, score = curve.lengths, curve.drop.fallen, curve.points["score"]
    if len(lengths) < 2:
        return "No curve: fewer than two lengths were scored."
    start = score[lengths[0]]
    if not start:
        return f"No drop found: the score is already 0 at {lengths[0]:,} {curve.unit}."
    last = lengths[-1 if fallen is None else fallen]
    scores = f"the score is {start:.0%} at {lengths[0]:,} and {score[last]:.0%} at {last:,}"
    if fallen is None and curve.drop.cliff is not None:
        return f"It falls, but no length is shown to be under the {LINE:.0%} line: {scores} {curve.unit}."
    held = lengths if fallen is None else lengths[:fallen]
    opening = "No drop found up to" if fallen is None else "Effective length"
    text = f"{opening} {held[-1]:,} {curve.unit}: {scores}."
    # Not finding a drop is not showing that there is none.
    if low := [length for length in held if score[length] < LINE * start - 1e-9]:
        lowest = min(low, key=lambda length: score[length])
        text += (
            f" It is {score[lowest]:.0%} at {lowest:,}, under the {LINE:.0%} line, "
            f"but {curve.points['tasks'][lowest]} tasks cannot tell that from chance."
        )
    return text


def _cliff_sentence(curve: Curve) -> str:
    lengths, drop = curve.lengths, curve.drop
    if drop.steepest is None:
        return ""
    between = f"between {lengths[drop.steepest]:,} and {lengths[drop.steepest + 1]:,}"
    if drop.cliff is not None:
        return f"The cliff is {between}, a drop of {100 * drop.size:.0f} points."
    return "" if drop.fallen is None else f"No cliff: the largest drop, {between}, could be chance."


def _remarks(curve: Curve) -> list[str]:
    points, remarks = curve.points, []
    if curve.partial_credit:  # one lost fact costs a day of many steps only a few points
        ends = (f"{points['success'][at]:.0%} at {at:,}" for at in (curve.lengths[0], curve.lengths[-1]))
        remarks.append(f"Without partial credit, success is {' and '.join(ends)}.")
    failures = points[["wrong", "abstained", "refused", "empty", "overflow"]].sum()
    words = {"overflow": "overflowed", "abstained": "abstained", "refused": "refused", "empty": "were empty"}
    if apart := [f"{failures[name]:,} {word}" for name, word in words.items() if failures[name]]:
        remarks.append(f"Of {failures.sum():,} failures, {' and '.join(apart)}.")
    if cut_off := points["cut_off"].sum():
        worst = int(points.index[int(points["cut_off"].argmax())])
        solved, failed = points["correct"][worst], points[[*failures.index, "cut_off"]].sum(axis=1)[worst]
        remarks.append(
            f"{cut_off:,} failed replies were cut off by model.max_output_tokens, and are left out of the "
            f"curve. With them, success at {worst:,} is {solved / (solved + failed):.0%}."
        )
    if skipped := points["skipped"].sum():
        start = _first_length_with(points, "skipped")
        remarks.append(f"{skipped:,} episodes from {start:,} on were skipped as too long for the model.")
    if errors := points["errors"].sum():
        remarks.append(f"{errors:,} episodes have no score.")
    return remarks


MAX_SWEEPS, MAX_PANELS, MAX_OVERLAID, MAX_DEPTHS = 6, 24, 3, 21
CONDITIONS = ("#332288", "#cc3311", "#999933")  # none is a built-in strategy's
ENDINGS = {
    **{"correct": "#009e73", "wrong": "#d55e00", "abstained": "#56b4e9", "refused": "#cc79a7"},
    **{"empty": "#f0e442", "overflow": "#444444", "cut_off": "#999999"},
}
SCORE = (
    f"Mean score with 95% intervals. The dashed line is {LINE:.0%} of the score at the shortest length. "
    "A ring marks the effective length, a shaded band the cliff, and a cross a length with overflows. "
    "Where the score gives partial credit, the dotted line is success."
)
DEPTH = "Mean score by length and by how far into the text the fact stands. A cell may be a single episode."
ENDING = "Each length's scored episodes, by how they ended. Only the correct ones count as success."


def rot_charts(curves: Sequence[Curve]) -> list[Chart]:
    sweeps: dict[str, list[Curve]] = {}
    for curve in (curve for curve in curves if curve.lengths):
        sweeps.setdefault(curve.subject, []).append(curve)
    charts = []
    for number, (subject, sweep) in enumerate(list(sweeps.items())[:MAX_SWEEPS], 1):
        with_depths = [curve for curve in sweep if curve.scored["depth"].nunique() > 1]
        varied_endings = any(
            curve.points[[*UNANSWERED, "overflow", "cut_off"]].to_numpy().any() for curve in sweep
        )
        for name, title, caption, draw, shown in (
            ("curves", "Score by length", SCORE, _curves, sweep),
            ("depths", "Score by length and depth", DEPTH, _depths, with_depths),
            ("endings", "Endings by length", ENDING, _endings, sweep if varied_endings else []),
        ):
            if len(shown) > MAX_PANELS:
                caption += f" These are the first {MAX_PANELS} of {len(shown)} curves."
            if shown:
                stem = f"rot_{name}_{number}" if len(sweeps) > 1 else f"rot_{name}"
                heading = ": ".join(filter(None, (title, subject)))
                charts.append(Chart(stem, heading, caption, partial(draw, shown[:MAX_PANELS])))
    return charts


def _curves(curves: Sequence[Curve], figure: "Figure", colours: Colours) -> None:
    """A few curves share a panel. More get one each, with the others in grey behind."""
    lengths = sorted({length for curve in curves for length in curve.lengths})
    overlaid = len(curves) <= MAX_OVERLAID
    resize(figure, 8, 4.5)
    panels = [figure.subplots()] * len(curves) if overlaid else _panels(curves, figure, 2.3)
    strategies = len({curve.names["strategy"] for curve in curves})
    by_strategy = strategies > 1 and (strategies == len(curves) or not overlaid)
    for place, (curve, axes, label) in enumerate(zip(curves, panels, _labels(curves), strict=True)):
        colour = colours[curve.names["strategy"]] if by_strategy else CONDITIONS[place if overlaid else 0]
        for other in () if overlaid else curves:
            axes.plot(other.lengths, other.grid.mean(), color="#dddddd", linewidth=1, zorder=1)
        # A little apart, so that equal scores do not hide each other.
        offset = 0.012 * (place - (len(curves) - 1) / 2) if overlaid else 0
        shift = (lengths[-1] / max(lengths[0], 1)) ** offset
        _curve(curve, axes, colour, shift, label)
        if lengths[0]:
            axes.set_xscale("log")
        ticks = lengths[:: math.ceil(len(lengths) / (12 if overlaid and not is_narrow(figure) else 5))]
        axes.set_xticks(ticks, map(_short_length, ticks))
        axes.minorticks_off()
        axes.set_ylim(-0.04, 1.06)
        axes.set_yticks([0, 0.25, 0.5, 0.75, 1], ["0", "25%", "50%", "75%", "100%"])
    if overlaid and len(curves) > 1:
        _legend(figure, panels[0])
    _name_axes(figure, curves, "score")


def _curve(curve: Curve, axes: "Axes", colour: str, shift: float, label: str) -> None:
    points, drop = curve.points.loc[curve.lengths], curve.drop
    x, y = np.array(curve.lengths) * shift, points["score"].to_numpy()
    axes.vlines(x, points["score_low"], points["score_high"], colour, alpha=0.5)
    axes.plot(x, y, "o-", color=colour, markersize=4, label=label)
    if curve.partial_credit:
        axes.plot(x, points["success"], ":", color=colour)
    axes.axhline(LINE * y[0], color=colour, linestyle="--", linewidth=0.8, alpha=0.6)
    over = points["overflow"].to_numpy() > 0
    axes.plot(x[over], y[over], "x", color="black", markersize=8)
    if drop.fallen is not None:
        axes.plot(x[drop.fallen - 1], y[drop.fallen - 1], "o", color=colour, markersize=12, fillstyle="none")
    if drop.cliff is not None:
        axes.axvspan(x[drop.cliff], x[drop.cliff + 1], color=colour, alpha=0.12, linewidth=0)


def _depths(curves: Sequence[Curve], figure: "Figure", _: Colours) -> None:
    panels = _panels(curves, figure, 3.4, shared=False)
    for curve, axes in zip(curves, panels, strict=True):
        rows = curve.scored.dropna(subset="depth")
        depth = rows["depth"] / (100 if rows["depth"].max() > 1 else 1)  # another harness may give percent
        depth = depth.round(1) if depth.nunique() > MAX_DEPTHS else depth
        cells = rows["value"].groupby([depth, rows["at"]]).mean().unstack()
        image = axes.imshow(cells, cmap="viridis", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
        _length_ticks(axes, [int(at) for at in cells.columns], len(curves))
        axes.set_yticks(range(len(cells)), [f"{share:.0%}" for share in cells.index], fontsize="small")
    figure.colorbar(image, ax=panels, label="score", format=lambda share, _: f"{share:.0%}", aspect=30)
    _name_axes(figure, curves, "depth")


def _endings(curves: Sequence[Curve], figure: "Figure", _: Colours) -> None:
    shown = [name for name in ENDINGS if any(curve.points[name].any() for curve in curves)]
    panels = _panels(curves, figure, 2.3, shared=False)
    for curve, axes in zip(curves, panels, strict=True):
        counts = curve.points.loc[curve.lengths, shown]
        shares = counts.div(counts.sum(axis="columns"), axis="index")
        for name in shown:
            bottom = shares.cumsum(axis="columns")[name] - shares[name]
            axes.bar(range(len(shares)), shares[name], bottom=bottom, color=ENDINGS[name], label=name)
        _length_ticks(axes, curve.lengths, len(curves))
        axes.set_yticks([0, 0.5, 1], ["0", "50%", "100%"])
        axes.set_ylim(0, 1)
    _legend(figure, panels[0])
    _name_axes(figure, curves, "episodes")


def _panels(curves: Sequence[Curve], figure: "Figure", height: float, shared: bool = True) -> list["Axes"]:
    across = len(curves) if len(curves) <= 3 else 2 if len(curves) == 4 else 3 if len(curves) <= 6 else 4
    if is_narrow(figure):
        across, height = 1, 2.3
    resize(figure, max(8, 2.7 * across), max(4, height * math.ceil(len(curves) / across) + 0.9))
    panels = panel_grid(figure, len(curves), across, sharey=shared)
    for axes, label in zip(panels, _labels(curves), strict=True):
        axes.set_title(label, fontsize="medium")
    return panels


def _legend(figure: "Figure", axes: "Axes") -> None:
    """On a phone it stands above the first panel, since the figure's foot has the name of the axis."""
    if is_narrow(figure):
        above = 1.02 + (0.12 * len(axes.get_title().splitlines()))
        axes.legend(loc="lower left", bbox_to_anchor=(0, above), ncols=2, fontsize=9)
    else:
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", fontsize=9)


def _labels(curves: Sequence[Curve]) -> list[str]:
    """What tells these curves apart."""
    keys = [key for key in ("condition", "arm") if len({curve.names[key] for curve in curves}) > 1]
    texts = (",".join(curve.names[key] for key in keys or ["condition"]) for curve in curves)
    return [textwrap.fill(one_line(text).replace(",", ", "), 24, max_lines=3) for text in texts]


def _length_ticks(axes: "Axes", lengths: Sequence[int], panels: int) -> None:
    step = math.ceil(len(lengths) / (12 if panels == 1 else 6))
    axes.set_xticks(range(0, len(lengths), step), map(_short_length, lengths[::step]), fontsize="small")


def _name_axes(figure: "Figure", curves: Sequence[Curve], measure: str) -> None:
    figure.supxlabel(f"length in {curves[0].unit}", fontsize="medium")
    figure.supylabel(measure, fontsize="medium")


def _short_length(length: int) -> str:
    if length >= 1e6:
        return f"{length / 1e6:.3g}M"
    return f"{length / 1e3:.3g}k" if length >= 1e3 else str(length)
