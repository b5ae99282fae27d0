"""From perf.data to named stacks with inline frames, against perf script."""

from collections.abc import Iterator

from harness import SHARED, Bench, Race
from profiles import recording


def races(bench: Bench) -> Iterator[Race]:
    inputs = {
        "python, DWARF": recording(bench, "python-plain"),
        "python, DWARF and zstd": recording(bench, "python"),
        "node, frame pointers": recording(bench, "node"),
        "small": SHARED / "corpus/public/perf-data/x86_64-callchain-systemwide.data",
    }
    for name, data in inputs.items():
        # Asked for the inline frames of Node.js, perf waits for minutes, which is not its speed.
        inline = "--no-inline" if name.startswith("node") else "--inline"
        ours, peer = (
            f"{bench.ours} convert -i {data} -o {bench.scratch}",
            f"{bench.peers}/perf script -f {inline} -i {data}",
        )
        yield Race(
            f"`convert` of perf.data, {name}", ours, peer, "perf script", 2 if name == "small" else 5, megabytes=150
        )
