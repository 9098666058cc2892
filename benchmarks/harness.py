"""What the benchmarks share: the data folder, a timer and a measure of peak memory."""

import os
import statistics
import sys
import time
from pathlib import Path


def data_folder(name):
    """A folder of the public data. Without it, the benchmark says so and ends."""
    if not os.environ.get("SUCHTHAT_DATA"):
        print(f"Skipped: set SUCHTHAT_DATA to the folder that holds {name}/.")
        sys.exit()
    return Path(os.environ["SUCHTHAT_DATA"]) / name


def header(*cells):
    """Begin a Markdown table."""
    print(f"\n| {' | '.join(cells)} |\n{'|---' * len(cells)}|")


def milliseconds(*steps, seconds=0.1, rounds=3, clock=time.perf_counter):
    """The median time of each step. They take turns, so that a slow spell touches all alike."""
    times = [[] for _ in steps]
    for _ in range(rounds):
        for step, taken in zip(steps, times, strict=True):
            step()
            stop = clock() + seconds
            while (start := clock()) < stop:
                step()
                taken.append(clock() - start)
    return [1e3 * statistics.median(taken) for taken in times]


def extra_megabytes(step):
    """How far a step raises the resident memory at its peak. It needs Linux, and a new process."""
    Path("/proc/self/clear_refs").write_text("5")
    before = _status("VmRSS")
    step()
    return (_status("VmHWM") - before) / 1024


def resident_megabytes():
    return _status("VmRSS") / 1024


def _status(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field))
