"""Draws docs/speed.svg from the table of times in docs/benchmarks.md."""

from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[2] / "docs"
COLORS = {"cg": "#1b6ca8", "best peer": "#b0b7bf"}


def read_speedups() -> dict[str, dict[str, float]]:
    """Over `reduce-overhead`, for each workload."""
    text = (DOCS / "benchmarks.md").read_text()
    table = text[text.index("| Speed-up over |") :].split("\n\n")[0]
    rows = (line.strip("| ").replace("*", "").split(" | ") for line in table.splitlines()[2:])
    return {
        name: {"cg": float(over_inductor), "best peer": float(over_inductor) / float(over_best)}
        for name, over_inductor, over_best, *_ in rows
        if "mean" not in name
    }


def main() -> None:
    speedups = read_speedups()
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "cg"})
    figure, axes = plt.subplots(figsize=(7.5, 5), layout="constrained")
    for shift, (system, color) in zip((-0.2, 0.2), COLORS.items(), strict=True):
        places = [number + shift for number in range(len(speedups))]
        gains = [row[system] - 1 for row in speedups.values()]
        bars = axes.barh(places, gains, 0.38, left=1, color=color, label=system)
        axes.bar_label(bars, [f"{gain + 1:.2f}" for gain in gains], padding=3, fontsize=8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(speedups)), speedups)
    axes.invert_yaxis()
    axes.margins(x=0.08)
    axes.set_xlabel("Times as fast as reduce-overhead, on an H100")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
