import argparse
import os
import platform
import tempfile
from pathlib import Path

from benchmarks.speed import agents, checkpoints, many, page, single
from benchmarks.speed.lab import Lab
from harness.service.client import shut_down

MEASURES = {
    "start": single.start,
    "layers": single.layers,
    "turns": single.turns,
    "agents": agents.beside_agents,
    "changing": checkpoints.changing,
    "idle": checkpoints.idle,
    "children": many.children,
    "sandbox": many.sandbox,
    "memory": many.memory,
    "thousand": many.thousand,
    "help": single.help_,
    "past": many.past,
    "page": page.screens,
    "edit": single.edit,
    "replay": single.replay,
    "prompt": single.prompt,
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Medians, and their ratios to a peer in the same run.")
    parser.add_argument("measures", nargs="*", help=f"any of {', '.join(MEASURES)}; all by default")
    parser.add_argument("--peers", type=Path, required=True, help="a python that has peers.txt installed")
    parser.add_argument("--agents", type=Path, required=True, help="a folder with the commands of agents.txt")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    if unknown := set(args.measures) - MEASURES.keys():
        parser.error(f"there is no measure {min(unknown)!r}")
    print(f"{os.cpu_count()} cores, {platform.machine()}, load {os.getloadavg()[0]:.1f}; scripted model.\n")
    print("| Measure | Ours | Against | Ratio | Target | Holds |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(prefix="harness-bench-") as root:
        lab = Lab(Path(root).resolve(), args.peers.absolute(), args.repeats, args.agents.absolute())
        try:
            for row in (row for name in args.measures or MEASURES for row in MEASURES[name](lab)):
                ours, peer = (f"{n:,.0f}" if n >= 100 else f"{n:.3g}" for n in (row.ours, row.peer))
                figures = f"{ours} {row.unit} | {row.against}: {peer} {row.unit} | {row.ratio:.2f}"
                holds = "yes" if row.ratio <= row.target else "no"
                print(f"| {row.measure} | {figures} | {row.target:g} | {holds} |", flush=True)
        finally:
            shut_down()


main()
