"""Fit a decay to every pixel of a simulated fluorescence-lifetime image, and draw the maps of its parameters.

Usage: python examples/image_stack.py [--size PIXELS] [--out FILE]
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import leastwise as lw

TIMES = np.linspace(0.0, 12.0, 48)  # ns


def simulate_frames(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Frames of photon counts, times × rows × columns, and the true lifetimes: a cell with a nucleus and a vesicle."""
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    cell = np.hypot(x / 0.9, y / 0.75) < 1 + 0.08 * np.cos(5 * np.arctan2(y, x))
    nucleus, vesicle = np.hypot(x + 0.25, y - 0.1) < 0.3, np.hypot(x - 0.45, y + 0.25) < 0.15
    amplitude = np.where(cell, 400 + 250 * np.sin(3 * x) * np.cos(2 * y), 60.0)
    lifetime = np.select([nucleus, vesicle, cell], [3.2, 1.0, 2.2 + 0.4 * x], 1.5)
    mean = amplitude * np.exp(-TIMES[:, None, None] / lifetime) + (8 + 4 * y)
    return np.random.default_rng(0).poisson(mean).astype(np.uint16), lifetime


def fit_pixels(frames: np.ndarray) -> lw.FitBatch:
    curves = np.moveaxis(frames, 0, -1)  # The points of each fit go last. This is a view, not a copy.
    start = {"a": curves[..., 0], "tau": 2.0, "c": 5.0}
    return lw.fit_many("a*exp(-t/tau) + c", {"t": TIMES}, curves, start, loss="poisson", bounds=(0, np.inf))


def plot_maps(batch: lw.FitBatch) -> Figure:
    maps = {
        "Amplitude (counts)": batch.params["a"],
        "Lifetime (ns)": batch.params["tau"],
        "Background (counts)": batch.params["c"],
        "Standard error of the lifetime (ns)": batch.stderr[..., 1],
    }
    figure = Figure(figsize=(8, 6.6), layout="constrained")
    for axes, (title, values) in zip(figure.subplots(2, 2).flat, maps.items()):
        low, high = np.percentile(values[batch.success], [0.5, 99.5])
        figure.colorbar(axes.imshow(np.where(batch.success, values, np.nan), vmin=low, vmax=high), ax=axes)
        axes.set(title=title, xticks=[], yticks=[])
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=512, help="pixels along each side")
    parser.add_argument("--out", default="maps.png", help="where to save the figure")
    arguments = parser.parse_args()

    frames, lifetime = simulate_frames(arguments.size)
    batch = fit_pixels(frames)
    coverage = np.mean(np.abs(batch.params["tau"] - lifetime) < 1.96 * batch.stderr[..., 1])
    print(batch)
    print(f"The 95% interval holds the true lifetime in {coverage:.1%} of the pixels.")
    plot_maps(batch).savefig(arguments.out, dpi=90)
    print(f"Saved {arguments.out}")
