"""Print the table of docs/performance.md, and draw its chart.

    python benchmarks/table.py MODELS_DIR [--chart OUT.svg] [--only NAME ...] [options of model_peers.py]

Each row is one run of model_peers.py, whose figures go to standard error. `scripts/benchmark` installs
what this needs and calls it.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

PEERS = {"ort": "ONNX Runtime", "openvino": "OpenVINO", "ncnn": "ncnn"}
OURS = "halfwise-direct"
NAMES = PEERS | {OURS: "halfwise", "halfwise": "halfwise, converted"}
Figures = dict[str, dict[str, float]]


class Row(NamedTuple):
    title: str
    model: str
    convolutional: bool = True
    options: tuple[str, ...] = ()


ROWS = [
    *(Row(name, name) for name in ["resnet18", "resnet50", "vgg16_bn", "mobilenetv2", "efficientnet_b0"]),
    Row("vit_base", "vit_base", convolutional=False),
    Row("minilm, 128 tokens", "minilm", convolutional=False),
    Row("minilm, 16 tokens", "minilm", convolutional=False, options=("--tokens", "16")),
]


def measure(row: Row, models: Path, batch: int, options: list[str]) -> Figures:
    engines = [engine for engine in NAMES if engine != "ncnn" or (row.convolutional and batch == 1)]
    command = [sys.executable, Path(__file__).with_name("model_peers.py"), models / row.model]
    command += ["--engines", ",".join(engines), "--batch", str(batch), *row.options, *options]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def best_peer(figures: Figures, key: str) -> float:
    return min(of_engine[key] for engine, of_engine in figures.items() if engine in PEERS)


def table_row(title: str, figures: Figures) -> str:
    ours = figures[OURS]
    times = [f"{figures[engine]['ms']:.1f}" if engine in figures else "" for engine in NAMES]
    beside_best = [f"{ours[key]:.0f} ({best_peer(figures, key):.0f})" for key in ("mb", "first_ms")]
    lead = best_peer(figures, "ms") / ours["ms"]
    cells = [title, *times, f"**{lead:.2f}**", f"{ours['error']:.1e}", *beside_best]
    return f"| {' | '.join(cells)} |"


def chart(leads: dict[str, float]) -> str:
    """Bars of how many times as fast halfwise is, against a line at 1."""
    left, unit, height = 150, 400 / max(*leads.values(), 1), 26 * len(leads) + 40
    parts = [f'<rect width="620" height="{height}" fill="white"/>']
    for index, (title, lead) in enumerate(leads.items()):
        y = 26 * index + 10
        parts += [
            f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{title}</text>',
            f'<rect x="{left}" y="{y}" width="{lead * unit:.0f}" height="19" fill="#5b9bd5"/>',
            f'<text x="{left + max(lead, 1) * unit + 6:.0f}" y="{y + 14}">{lead:.2f}×</text>',
        ]
    parts += [
        f'<path d="M{left + unit:.0f} 4V{height - 26}" stroke="black" stroke-dasharray="3"/>',
        f'<text x="{left + unit:.0f}" y="{height - 10}" text-anchor="middle">the fastest other engine</text>',
    ]
    frame = f'width="620" height="{height}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("models", type=Path)
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--only", nargs="+", default=[row.model for row in ROWS])
    parser.add_argument("--batch", type=int, default=1)
    args, options = parser.parse_known_args()
    columns = ["Model", *NAMES.values(), "Times as fast", "Error", "MB added", "First answer, ms"]
    print(f"| {' | '.join(columns)} |\n| --- |{' ---: |' * (len(columns) - 1)}")
    leads = {}
    for row in (row for row in ROWS if row.model in args.only):
        figures = measure(row, args.models, args.batch, options)
        print(row.title, json.dumps(figures), file=sys.stderr)
        leads[row.title] = best_peer(figures, "ms") / figures[OURS]["ms"]
        print(table_row(row.title, figures), flush=True)
    if args.chart:
        args.chart.write_text(chart(leads), encoding="utf-8")


if __name__ == "__main__":
    main()
