"""Time Granum beside its peers, in one process, in turn, and print a Markdown table."""

import argparse
import fnmatch
import importlib
import os
import pkgutil
import statistics
import sys
import warnings
from pathlib import Path

# These hold OpenBLAS to an older processor, which would slow the peers. They are read when NumPy loads.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

from benchmarks import cases, tables
from benchmarks.case import OURS, Result, measure


def _all_cases() -> dict:
    found = {}
    for module in pkgutil.iter_modules(cases.__path__):
        found |= importlib.import_module(f"{cases.__name__}.{module.name}").CASES
    return found


def _duration(seconds: float) -> str:
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("us", 1e-6)
    return f"{float(f'{seconds / size:.3g}'):g} {unit}"


def _print_rows(name: str, quality: str, results: dict[str, Result], every_peer: bool) -> list[float]:
    """A row for each step against the fastest peer, or against every one. Returns the ratios to the fastest."""
    ours, ratios = results.pop(OURS), []
    for step, seconds in ours.seconds.items():
        peers = sorted((r.seconds[step], peer) for peer, r in results.items() if step in r.seconds)
        ratios += [peers[0][0] / seconds] if peers else []
        for peer_seconds, peer in (peers if every_peer else peers[:1]) or [(0, None)]:
            both = [ours, results[peer]] if peer else [ours]
            versus = [f"{peer} {_duration(peer_seconds)}", f"{peer_seconds / seconds:.1f}x"] if peer else ["", ""]
            scores = " / ".join(f"{r.quality:.5g}" for r in both if r.quality is not None)
            memory = " / ".join(f"{r.peak_bytes / 2**20:.0f}" for r in both)
            rest = [f"{quality} {scores}".strip(), memory] if step == "fit" else ["", ""]
            print("|", " | ".join([name, step, _duration(seconds), *versus, *rest]), "|", flush=True)
    return ratios


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="cases to run, such as 'forest/*'; default: all")
    parser.add_argument("--list", action="store_true", help="name the cases and stop")
    parser.add_argument("--data", type=Path, default=tables.folder, help="the folder of real tables")
    parser.add_argument("--peers", nargs="*", help="only these peers; with no name, none")
    parser.add_argument("--every-peer", action="store_true", help="a row for each peer, not only the fastest")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--patience", type=float, default=10, help="a peer's step that takes longer runs only once")
    options = parser.parse_args()
    tables.folder = options.data
    chosen = {n: c for n, c in _all_cases().items() if any(fnmatch.fnmatch(n, p) for p in options.patterns)}
    if not chosen:
        parser.error("no case matches; see --list")
    if options.list:
        print(*chosen, sep="\n")
        return 0

    warnings.simplefilter("ignore")
    print("| Case | Step | Granum | Peer | Ratio | Quality, ours / peer's | Peak MiB, ours / peer's |")
    print("|---|---|--:|--:|--:|---|--:|")
    ratios = []
    for name, build in chosen.items():
        try:
            case = build()
        except FileNotFoundError as missing:
            print(f"Skipped {name}: {missing}", file=sys.stderr)
            continue
        results = {}
        for library, make in case.entries.items():
            if library == OURS:
                results[library] = measure(make(), case.calls, options.repeats, float("inf"))
            elif options.peers is None or library in options.peers:
                try:
                    results[library] = measure(make(), case.calls, options.repeats, options.patience)
                except ImportError as missing:
                    print(f"Skipped {library}: {missing}", file=sys.stderr)
        ratios += _print_rows(name, case.quality, results, options.every_peer)
    if ratios:
        print(f"\nGeometric mean {statistics.geometric_mean(ratios):.1f}x, least {min(ratios):.1f}x.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
