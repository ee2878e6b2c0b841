"""Draws the figures that `run.py --json FILE` saved: python benchmarks/chart.py FILE docs/performance.png"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

PEERS = {"enzyme": ("Enzyme", "#1f77b4", "o"), "jax": ("JAX", "#d95f02", "s")}

rows = {name: row for name, row in json.loads(Path(sys.argv[1]).read_text()).items() if PEERS.keys() & row.keys()}
figure, axes = plt.subplots(figsize=(7, 5.5), layout="constrained")
axes.set_yticks(range(len(rows)), list(rows))
for peer, (label, colour, marker) in PEERS.items():
    points = [(row["adjoin"]["ms"] / row[peer]["ms"], k) for k, row in enumerate(rows.values()) if peer in row]
    if points:
        axes.scatter(*zip(*points), color=colour, marker=marker, label=f"against {label}", zorder=3)
axes.axvline(1, color="black", linewidth=1)
axes.set_xscale("log", base=2)
axes.xaxis.set_major_formatter("{x:g}")
axes.set_xlabel("adjoin's time / the peer's time, for value and gradient (left of 1 is faster)")
axes.invert_yaxis()
axes.grid(alpha=0.3)
axes.legend()
figure.savefig(sys.argv[2], dpi=110)
