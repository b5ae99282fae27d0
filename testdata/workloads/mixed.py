"""Recursion, JSON, sorting and regular expressions, for as many CPU seconds as the first argument says."""

import json
import re
import sys
import time


def fib(n: int) -> int:
    return n if n < 2 else fib(n - 1) + fib(n - 2)


rows = [{"id": number, "name": f"row {number * 7919 % 500}"} for number in range(500)]
while time.process_time() < float(sys.argv[1]):
    fib(18)
    text = json.dumps(rows)
    sorted(json.loads(text), key=lambda row: row["name"])
    re.findall(r"row (\d+)", text)
