"""Runs the examples in the README and in docs/. Those in Rust are doctests, and capi/tests has those in C."""

import os
import re
import shutil
import sys

import pytest
from conftest import COMMAND, PROJECT, output, run

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language)], ids=lambda page: page.name
    )


@pytest.fixture
def folder(tmp_path, workloads):
    (tmp_path / "testdata").symlink_to(PROJECT / "testdata")
    shutil.copy(workloads / "split", tmp_path / "app")
    return tmp_path


@pages_with("console")
def test_commands_succeed_and_print_what_is_shown(page, folder):
    environment = {**os.environ, "PATH": f"{COMMAND.parent}:{os.environ['PATH']}", "HOME": str(folder)}
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks(page, "console")), re.MULTILINE):
        command = command.replace("cargo run --release --", "trace-rs")
        done = run("bash", "-o", "pipefail", "-c", command, cwd=folder, env=environment)
        assert done.returncode == 0, f"{command}: {done.stderr}"
        for line in shown.splitlines():
            pattern = ".*".join(r"\s+".join(map(re.escape, part.split())) for part in line.split("…"))
            assert re.search(pattern, done.stdout + done.stderr), (
                f"{command}: {line!r} is not in\n{done.stdout}{done.stderr}"
            )


@pages_with("python")
def test_python_examples_run(page, folder):
    assert output(sys.executable, "-c", "".join(blocks(page, "python")), cwd=folder)


@pytest.mark.parametrize("page", [*PAGES, *PROJECT.glob("format-spec/*.md")], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub("`[^`\n]*`", "", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_rust_viewer_shows_events_and_frames():
    viewer = COMMAND.parent / "examples/viewer"
    text = output(viewer, PROJECT / "testdata/stored/profile-v1.dat", "5005000000")
    assert text.startswith(
        "5005000000 [1] 700 cpu_sample:\n\tinner /opt/my app/app\n\twork /opt/my app/app\n\tmain /opt"
    )
    assert "223 print: tracing_mark_write: hello" in output(
        viewer, PROJECT / "testdata/traces/x86_64-6.12-marker.v7-zstd.dat"
    )


def test_man_pages_and_completions_have_the_flags(tmp_path):
    output(COMMAND, "man", tmp_path)
    assert r"\-\-off\-cpu" in (tmp_path / "trace-rs-perf.1").read_text() and (tmp_path / "trace-rs.1").exists()
    complete = f"source <({COMMAND} completions bash); COMP_WORDS=(trace-rs perf --off); COMP_CWORD=2"
    assert output("bash", "-c", complete + "; _trace__rs trace-rs --off perf; echo ${COMPREPLY[*]}") == "--off-cpu\n"
