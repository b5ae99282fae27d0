"""The most frequent stacks of a profile: `trace-rs script -s hottest_stacks.py [COUNT]`. It runs under perf too."""

import sys
from collections import Counter
from typing import Any

stacks: Counter[tuple[str, ...]] = Counter()


def process_event(d: dict[str, Any]) -> None:
    stacks[tuple(frame["sym"]["name"] if "sym" in frame else "?" for frame in d["callchain"])] += 1


def trace_end() -> None:
    for stack, count in stacks.most_common(int(sys.argv[1]) if len(sys.argv) > 1 else 5):
        print(f"{count / stacks.total():6.1%}  {' <- '.join(stack)}")
