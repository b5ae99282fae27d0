"""The longest waits from a wake-up to running: `python wakeup_latency.py trace.dat`, for `-e sched`."""

import sys

import polars as pl
import trace_rs

trace = trace_rs.open(sys.argv[1])
woken = pl.DataFrame(trace.table("sched_wakeup")).select("pid", "comm", woken="common_time")
runs = pl.DataFrame(trace.table("sched_switch")).select("common_cpu", pid="next_pid", ran="common_time")
waits = woken.join_asof(runs, left_on="woken", right_on="ran", by="pid", strategy="forward", check_sortedness=False)
# A task may be woken again before it has run; the last wake-up counts.
waits = waits.drop_nulls().unique(["pid", "ran"], keep="last").with_columns(wait=pl.col("ran") - pl.col("woken"))
for row in waits.sort("wait", descending=True).head(5).iter_rows(named=True):
    print(
        f"{row['wait'] / 1e3:10.3f} us  {row['comm']}-{row['pid']} on CPU {row['common_cpu']} at {row['ran'] / 1e9:.6f}"
    )
