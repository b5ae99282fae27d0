"""convert and split, against trace-cmd."""

import functools
from collections.abc import Iterator
from pathlib import Path

from harness import SHARED, Bench, Figure, Race, shell
from inputs import fresh, many_cpus


def races(bench: Bench) -> Iterator[Race | Figure]:
    programs = (bench.ours, bench.peers / "trace-cmd")

    def race(name: str, command: str, path: Path, target: float = 2, words: str = "") -> Race:
        ours, peer = (f"{program} {command} -i {path} -o {bench.scratch} {words}" for program in programs)
        return Race(name, ours, peer, "trace-cmd", target)

    def middle_second(path: Path) -> str:
        ends = (shell(f"{bench.ours} report --{end}-event {path}").splitlines()[1] for end in ["first", "last"])
        middle = sum(float(line.split(":")[-1]) for line in ends) / 2
        return f"{middle - 0.5:.6f} {middle + 0.5:.6f}"

    def sizes(path: Path) -> tuple[str, bool]:
        convert = f"convert --compression zstd -i {path} -o {bench.scratch}; stat -c %s {bench.scratch}"
        ours, peer = (int(shell(f"{program} {convert}").split()[-1]) for program in programs)
        return f"{ours / peer:.3f} of trace-cmd's {peer / 1e6:.1f} MB", ours <= peer

    traces = {
        f"large {name}": [bench.large / f"x86_64-6.12-{name}.v7-{form}.dat" for form in ["none", "zstd"]]
        for name in ["mixed", "funcgraph"]
    }
    traces["fresh events"] = [fresh(bench, "events", form) for form in ["none", "zstd"]]
    traces["256 CPUs"] = [many_cpus(bench, form) for form in ["none", "zstd"]]
    for name, (plain, packed) in traces.items():
        yield race(f"`convert` to zstd, {name}", "convert --compression zstd", plain)
        yield race(f"`convert` to none, {name}", "convert --compression none", packed)
    events = fresh(bench, "events")
    yield race("`convert` to zlib, fresh events", "convert --compression zlib", events)
    yield race("`convert` to version 6, fresh events", "convert --file-version 6", events)
    small = SHARED / "corpus/recorded/x86_64-6.12-date.v7-zstd.dat"
    yield race("`convert` to none, small", "convert --compression none", small)
    for name in ["large mixed", "large funcgraph"]:
        for form, path in zip(["none", "zstd"], traces[name], strict=True):
            yield race(f"`split` of the middle second, {name}, {form}", "split", path, 10, middle_second(path))
    yield race("`split -r -m 1000`, fresh events", "split -r -m 1000", events)
    for name, (plain, _) in traces.items():
        yield Figure(f"Size with zstd, {name}", "no larger", functools.partial(sizes, plain))
