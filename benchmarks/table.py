"""Print the tables of docs/performance.md, and draw its chart.

    python benchmarks/table.py FOLDER ... [--only NAME ...] [--engines ort,openvino] [--chart OUT.svg]

A FOLDER is what real_models.py or other_models.py wrote, and gets a table with its geometric means. Each
row is one run of model_peers.py, which takes any other options and whose figures go to standard error.
For a quick look, add `--engines ort,openvino --rounds 1 --seconds 0.5`. `scripts/benchmark` installs
what this needs and calls it.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

FLOAT32_PEERS = {"ort": "ONNX Runtime", "openvino": "OpenVINO", "ncnn": "ncnn"}
BFLOAT16_PEERS = {"openvino-bf16": "OpenVINO, bfloat16", "ncnn-bf16": "ncnn, bfloat16"}
OURS = "halfwise-direct"
NAMES = (
    FLOAT32_PEERS
    | BFLOAT16_PEERS
    | {OURS: "halfwise", "halfwise": "halfwise, converted", "ort-halfwise": "halfwise in ONNX Runtime"}
)
# The convolutional classifiers, which are all that model_peers.py can give to ncnn.
FOR_NCNN = {"resnet18", "resnet50", "vgg16_bn", "mobilenetv2", "efficientnet_b0", "densenet121", "resnext50"}
FOR_NCNN |= {"shufflenet_v2", "squeezenet", "inception_v3"}
Figures = dict[str, dict[str, float]]


class Row(NamedTuple):
    title: str
    folder: Path
    options: tuple[str, ...] = ()
    # Quantised models and second sizes of a model are shown, but stay out of the means.
    is_averaged: bool = True


def rows_of(folder: Path) -> list[Row]:
    if folder.name == "minilm":
        short = Row("minilm, 16 tokens", folder, ("--tokens", "16"), is_averaged=False)
        return [Row("minilm, 128 tokens", folder), short]
    return [Row(folder.name, folder, is_averaged=not folder.name.endswith("int8"))]


def has_bfloat16_instructions() -> bool:
    flags = Path("/proc/cpuinfo")
    return flags.exists() and not {"avx512_bf16", "amx_bf16", "bf16"}.isdisjoint(flags.read_text().split())


def measure(row: Row, engines: list[str], batch: int, options: list[str]) -> Figures:
    suits_ncnn = row.folder.name in FOR_NCNN and batch == 1
    engines = [engine for engine in engines if suits_ncnn or not engine.startswith("ncnn")]
    command = [sys.executable, Path(__file__).with_name("model_peers.py"), row.folder]
    command += ["--engines", ",".join(engines), "--batch", str(batch), *row.options, *options]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def best(figures: Figures, peers: Iterable[str], key: str) -> float:
    return min(figures[engine][key] for engine in peers if engine in figures)


def lead(figures: Figures, peers: Iterable[str]) -> float:
    """How many times as fast halfwise is as the fastest of `peers`."""
    return best(figures, peers, "ms") / figures[OURS]["ms"]


def time_cell(figures: Figures, engine: str) -> str:
    """Milliseconds, and for bfloat16 the error at which they were reached."""
    if engine not in figures:
        return ""
    error = f" ({figures[engine]['error']:.1e})" if engine in BFLOAT16_PEERS else ""
    return f"{figures[engine]['ms']:.1f}{error}"


def print_row(cells: Iterable[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_table(rows: list[Row], engines: list[str], batch: int, options: list[str]) -> dict[str, float]:
    """Returns each row's lead over the float32 peers."""
    rivals = {"Times as fast": list(FLOAT32_PEERS)}
    if not BFLOAT16_PEERS.keys().isdisjoint(engines):
        rivals["With bfloat16 peers"] = [*FLOAT32_PEERS, *BFLOAT16_PEERS]
    columns = [*(NAMES[engine] for engine in engines), *rivals, "Error", "MB added", "First answer, ms"]
    print_row(["Model", *columns])
    print_row(["---", *["---:"] * len(columns)])
    measured: dict[Row, Figures] = {}
    for row in rows:
        measured[row] = figures = measure(row, engines, batch, options)
        print(row.title, json.dumps(figures), file=sys.stderr)
        ours, times = figures[OURS], [time_cell(figures, engine) for engine in engines]
        leads = [f"**{lead(figures, peers):.2f}**" for peers in rivals.values()]
        costs = [f"{ours[key]:.0f} ({best(figures, FLOAT32_PEERS, key):.0f})" for key in ("mb", "first_ms")]
        print_row([row.title, *times, *leads, f"{ours['error']:.1e}", *costs])
    if averaged := [figures for row, figures in measured.items() if row.is_averaged]:
        means = [geometric_mean(lead(figures, peers) for figures in averaged) for peers in rivals.values()]
        print_row(
            ["Geometric mean", *[""] * len(engines), *(f"**{mean:.2f}**" for mean in means), "", "", ""]
        )
    print()
    return {row.title: lead(figures, FLOAT32_PEERS) for row, figures in measured.items()}


def chart(leads: dict[str, float]) -> str:
    """Bars of how many times as fast halfwise is, against a line at 1."""
    left, unit, height = 150, 400 / max(*leads.values(), 1), 26 * len(leads) + 40
    parts = [f'<rect width="620" height="{height}" fill="white"/>']
    for index, (title, ratio) in enumerate(leads.items()):
        y = 26 * index + 10
        parts += [
            f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{title}</text>',
            f'<rect x="{left}" y="{y}" width="{ratio * unit:.0f}" height="19" fill="#5b9bd5"/>',
            f'<text x="{left + max(ratio, 1) * unit + 6:.0f}" y="{y + 14}">{ratio:.2f}×</text>',
        ]
    parts += [
        f'<path d="M{left + unit:.0f} 4V{height - 26}" stroke="black" stroke-dasharray="3"/>',
        f'<text x="{left + unit:.0f}" y="{height - 10}" text-anchor="middle">the fastest other engine</text>',
    ]
    frame = f'width="620" height="{height}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *parts, "</svg>\n"])


def main() -> None:
    usual = [engine for engine in NAMES if engine not in BFLOAT16_PEERS or has_bfloat16_instructions()]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--engines", default=",".join(usual), help="default: %(default)s")
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--batch", type=int, default=1)
    args, options = parser.parse_known_args()
    chosen = {"ort", OURS, *args.engines.split(",")}
    if unknown := chosen - NAMES.keys():
        parser.error(f"no such engine: {', '.join(sorted(unknown))}")
    tables = [sorted(file.parent for file in folder.glob("*/test.npz")) for folder in args.folders]
    if unknown := set(args.only or []) - {model.name for models in tables for model in models}:
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    engines, leads = [engine for engine in NAMES if engine in chosen], {}
    for models in tables:
        if rows := [
            row for model in models if not args.only or model.name in args.only for row in rows_of(model)
        ]:
            leads |= print_table(rows, engines, args.batch, options)
    if args.chart:
        args.chart.write_text(chart(leads), encoding="utf-8")


if __name__ == "__main__":
    main()
