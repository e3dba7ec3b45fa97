"""Times the sources of each case alternately, compares their results, and prints the table."""

import argparse
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import geometric_mean, median
from typing import Any

PEER = "spark"


class Stopwatch:
    """Measures the `with` block, so that a run can exclude its setup and its verification."""

    def __enter__(self) -> None:
        self.start = time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self.seconds = time.perf_counter() - self.start


@dataclass
class Case:
    name: str
    message_count: int
    #: For each source's name, a function that runs the case once and returns its result.
    runs: dict[str, Callable[[Stopwatch], Any]]
    #: The result of every run. Without it, the runs only have to agree.
    expected: Any = None
    #: Multiplies the rounds, since a short action needs more of them to warm up.
    round_factor: int = 1
    is_in_mean: bool = False


class Report:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.compared_sources = [name for name in arguments.sources if name != PEER and PEER in arguments.sources]
        times = "".join(f"{name + ' ms':>11}{'ns/msg':>11}{'spread':>7}" for name in arguments.sources)
        ratios = "".join(f"{name:>8}" for name in self.compared_sources)
        print(f"{'shape':14}{'case':24}{'messages':>10}{times}{ratios}", flush=True)

    def measure_case(self, title: str, case: Case) -> dict[str, list[float]]:
        """Returns each source's seconds in the rounds after the warm-up. Exits if a result differs."""
        warmup_count = self.arguments.warmup_rounds * case.round_factor
        seconds: dict[str, list[float]] = {name: [] for name in case.runs}
        expected = case.expected
        for round_index in range(warmup_count + self.arguments.rounds * case.round_factor):
            for name, run in case.runs.items():
                stopwatch = Stopwatch()
                result = run(stopwatch)
                if expected is None:
                    expected = result
                if result != expected:
                    sys.exit(f"{title}: `{name}` returned {result}; expected {expected}")
                if round_index >= warmup_count:
                    seconds[name].append(stopwatch.seconds)
        return seconds

    def measure_group(self, shape: str, group: str, cases: Iterable[Case]) -> None:
        ratios_for_mean: list[list[float]] = []
        for case in cases:
            name = f"{group} {case.name}"
            if self.arguments.filter not in name:
                continue
            seconds = self.measure_case(f"{shape} {name}", case)
            ratios = [
                median(seconds[PEER]) / median(seconds[source]) for source in self.compared_sources if PEER in seconds
            ]
            cells = [format_times(seconds.get(source), case.message_count) for source in self.arguments.sources]
            print(f"{shape:14}{name:24}{case.message_count:10,}{''.join(cells)}{format_ratios(ratios)}", flush=True)
            if case.is_in_mean and ratios:
                ratios_for_mean.append(ratios)
        if len(ratios_for_mean) > 1:
            means = map(geometric_mean, zip(*ratios_for_mean, strict=True))
            padding = format_times(None, 0) * len(self.arguments.sources)
            print(f"{shape:14}{group + ' geometric mean':34}{padding}{format_ratios(means)}", flush=True)


def format_times(seconds: list[float] | None, message_count: int) -> str:
    """Formats the median, the median for each message, and the range of `seconds` as a fraction of the median."""
    if not seconds:
        return " " * 29
    middle = median(seconds)
    return f"{middle * 1e3:11,.0f}{middle * 1e9 / message_count:11,.0f}{(max(seconds) - min(seconds)) / middle:7.0%}"


def format_ratios(ratios: Iterable[float]) -> str:
    return "".join(f"{ratio:7.2f}x" for ratio in ratios)
