import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parents[2]
TRACES = PROJECT / "testdata/traces"
STORED = PROJECT / "testdata/stored"
EXAMPLES = PROJECT / "python/examples"
COMMAND = Path(os.environ.get("CARGO_TARGET_DIR", PROJECT / "target")) / "debug/trace-rs"

os.environ["TRACE_RS_PYTHON"] = sys.executable


def run(*arguments, **options):
    return subprocess.run([*map(str, arguments)], capture_output=True, text=True, errors="replace", **options)


def output(*arguments, **options):
    done = run(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def need(present, what):
    if not present:
        assert "CI" not in os.environ, f"{what} is missing, and no test may skip in CI"
        pytest.skip(f"needs {what}")


def tool(name):
    need(shutil.which(name), name)
    return name


@pytest.fixture(scope="session")
def workloads(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workloads")
    programs = [folder / name for name in ["split", "split-nofp", "sleeper", "forkexec"]]
    output("make", "-f", PROJECT / "testdata/workloads/Makefile", f"OUT={folder}", *programs)
    return folder
