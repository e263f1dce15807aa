"""Sparse × dense beside SciPy, MKL, GraphBLAS, PyTorch, dense BLAS and LIBXSMM. Every result is checked."""

import argparse
import statistics
from pathlib import Path

from . import patterns, roofline
from .cases import CASES, rng
from .ours import RESOURCES


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="of .npz or .mtx files; without it, generated matrices")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--plot", type=Path, help="draw the ratios into this image file")
    options = parser.parse_args()
    matrices = patterns.from_folder(options.folder) if options.folder else patterns.generated(rng)
    cpu = RESOURCES.jit.cpu
    print(
        f"{cpu.name}, {cpu.isa}: one core does {roofline.peak_flops(4) / 1e9:.0f} GFLOP/s in float32, and reads",
        ", ".join(f"{roofline.bandwidth(size << 20) / 1e9:.0f} GB/s from {size} MiB" for size in (1, 8, 256)),
    )
    results = {}
    for title, case in (CASES[name] for name in options.cases):
        print(f"\n{title}")
        rows = []
        for row in case(matrices):
            rows.append(row)
            share = "" if row.roofline is None else f"{row.roofline:.0%} of roofline"
            print(f"  {row.matrix:36} {row.ratio:5.2f}×  {share:>16}  {row.detail}", flush=True)
        print(f"  = {summary(rows) if rows else 'nothing to run here'}")
        if rows:
            results[title] = rows
    if options.plot:
        plot(results, f"{cpu.name}, {cpu.isa}", options.plot)


def summary(rows):
    worst = min(rows, key=lambda row: row.ratio)
    text = f"{statistics.geometric_mean(row.ratio for row in rows):.2f}×; worst {worst.ratio:.2f}× ({worst.matrix})"
    if all(row.roofline for row in rows):
        text += f"; {statistics.geometric_mean(row.roofline for row in rows):.0%} of roofline"
    return text


def plot(results, machine, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1 + 0.34 * len(results)), layout="constrained")
    axes = figure.subplots()
    for line, rows in enumerate(results.values()):
        ratios = [row.ratio for row in rows]
        colours = ["tab:blue" if ratio >= 1 else "tab:red" for ratio in ratios]
        axes.scatter(ratios, [line] * len(ratios), c=colours, s=22, alpha=0.6, linewidths=0)
        axes.plot(statistics.geometric_mean(ratios), line, "k|", markersize=14, markeredgewidth=2)
    axes.axvline(1, color="grey", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(lambda x, _: f"{x:g}×" if x >= 1 else f"1/{1 / x:g}×")
    axes.set_yticks(range(len(results)), list(results))
    axes.invert_yaxis()
    axes.grid(axis="x", alpha=0.25)
    axes.set_xlabel(f"speed-up for each matrix, and the geometric mean\n{machine}")
    figure.savefig(path, dpi=110)


main()
