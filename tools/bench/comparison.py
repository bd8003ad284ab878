"""Runs the scenarios in rounds. In a round every library of a scenario runs once."""

import sys
import tempfile
import time
from collections.abc import Collection

from tools.bench import page, peers
from tools.bench.samples import Samples, cells_in
from tools.bench.scenarios import Scenario

LONGEST_RUN_SECONDS = 300


class Comparison:
    def __init__(self, name: str, scenario: Scenario, runners: list[peers.Runner]) -> None:
        self.name = name
        self.scenario = scenario
        self.runners = runners
        self.samples = Samples()
        self.rounds = 0
        self.round_seconds = 0.0  # of the latest

    def output_of(self, runner: peers.Runner) -> str:
        cases = [*self.scenario.collectives, *(["memcpy"] if runner.name == "libcomm" else [])]
        arguments = [",".join(cases), ",".join(map(str, self.scenario.sizes)), *["pool"] * self.scenario.pool]
        with tempfile.TemporaryDirectory() as store:
            limited = ["timeout", "--foreground", LONGEST_RUN_SECONDS]  # in the foreground, Ctrl-C reaches it
            output = peers.run("env", f"GLOO_STORE={store}", *limited, *runner.command, *arguments)
        if missing := set(self.scenario.cells) - cells_in(output):
            sys.exit(f"{output}\n{runner.name} gave no time for {'; '.join(map(page.cell_name, sorted(missing)))}")
        return output

    def run_round(self) -> None:
        """One that fails or is interrupted adds no samples."""
        began = time.monotonic()
        for library, output in [(runner.name, self.output_of(runner)) for runner in self.runners]:
            self.samples.add(library, output)
        self.rounds += 1
        self.round_seconds = time.monotonic() - began
        print(f"{self.name}: round {self.rounds} took {self.round_seconds:.0f} s", file=sys.stderr)

    def section(self) -> str:
        rounds = f"{self.rounds} round{'s' * (self.rounds > 1)}"
        return f"{page.details(self.samples.results())}\n\nMedians of {rounds}, on {page.machine()}."


def run_rounds(comparisons: Collection[Comparison], rounds: int, seconds: float) -> None:
    """The scenarios take turns. Each gets one round, and further ones if they should end within the time."""
    deadline = time.monotonic() + seconds
    for done in range(rounds):
        for comparison in comparisons:
            if done == 0 or time.monotonic() + comparison.round_seconds <= deadline:
                comparison.run_round()
