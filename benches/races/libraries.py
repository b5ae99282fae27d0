"""The Rust and C libraries, against Debian's libtracecmd."""

from collections.abc import Iterator

from harness import PROJECT, Bench, Figure, Race, shell
from inputs import fresh, many_cpus


def races(bench: Bench) -> Iterator[Race | Figure]:
    built = bench.ours.parent
    rust, ours, peer = bench.library, bench.work / "iterate", bench.work / "iterate-peer"
    bench.built(f"cargo build --profile {built.name} --package trace-rs-capi")
    source = PROJECT / "benches/iterate.c"
    bench.built(f"cc -O2 {source} -Icapi/include -L{built} -Wl,-rpath,{built} -ltrace_rs -o {ours}")
    bench.built(f"cc -O2 -DPEER {source} $(pkg-config --cflags --libs libtracecmd) -o {peer}")

    traces = {
        "large mixed, zstd": bench.large / "x86_64-6.12-mixed.v7-zstd.dat",
        "large mixed, none": bench.large / "x86_64-6.12-mixed.v7-none.dat",
        "large funcgraph, zstd": bench.large / "x86_64-6.12-funcgraph.v7-zstd.dat",
        "large funcgraph, none": bench.large / "x86_64-6.12-funcgraph.v7-none.dat",
        "fresh events": fresh(bench, "events"),
        "256 CPUs": many_cpus(bench),
        "small": PROJECT / "testdata/traces/x86_64-6.12-date.v7-zstd.dat",
    }
    for name, path in traces.items():
        target = 2 if name == "small" else 3
        yield Race(f"Rust: iterate, {name}", f"{rust} iterate {path}", f"{peer} iterate {path}", "libtracecmd", target)
    for name in ["large mixed, zstd", "large mixed, none", "small"]:
        path = traces[name]
        yield Race(f"C: iterate, {name}", f"{ours} iterate {path}", f"{peer} iterate {path}", "libtracecmd")
        yield Race(f"C: iterate, {name}", f"{ours} iterate {path}", f"{rust} iterate {path}", "our Rust", 1 / 1.2)
    for language, program in [("Rust", rust), ("C", ours)]:
        path = traces["fresh events"]
        yield Race(f"{language}: text, fresh events", f"{program} text {path}", f"{peer} text {path}", "libtracecmd")

    def lookup() -> tuple[str, bool]:
        symbols, bare = map(float, shell(f"{rust} lookup").split())
        return f"{symbols:.1f} ns; a bare hash map takes {bare:.1f} ns", symbols <= 1.5 * bare

    yield Figure("Look-up among a million addresses", "1.5x the map", lookup)
