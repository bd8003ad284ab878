"""Runs the distributed tests in PyTorch's wheel on Gloo and on libcomm, and compares: upstream.py [PATTERN]

libcomm is held to every test that is meant for Gloo, by changing that one word in their source. Both also run the
all-to-all tests that are meant for MPI. The exit status is 0 if all that pass only on Gloo are in KNOWN.
"""

import collections
import contextlib
import importlib.util
import multiprocessing
import os
import re
import sys
import tempfile
import types
import unittest
from pathlib import Path

import libcomm  # noqa: F401
import torch
import torch._dynamo  # imported once here, and not by each forked rank
from torch.testing._internal import common_distributed

RANKS = 4
MODULE = "torch.testing._internal.distributed.distributed_test"
SOURCE = Path(importlib.util.find_spec(MODULE).origin)
# The tests that fail on libcomm alone, what their failure must say, and why.
KNOWN = [
    (
        r"barrier_timeout_|monitored_barrier_",
        r'does not match ".*barrier #\d+.* timed out after .*: rank \d',
        "it expects Gloo's words for the timeout",
    ),
    (r"ddp_logging_data_cpu", r"'custom' != 'libcomm'", 'DDP logs the name of any added backend as "custom"'),
]


def load(backend):
    """The class of tests, made for a backend."""
    os.environ.update(BACKEND=backend, WORLD_SIZE=str(RANKS))
    # It asks for 8 ranks, though the tests that it guards use ranks 0 to 2.
    common_distributed.skip_if_small_worldsize = lambda test: test
    for backends in common_distributed.DistTestCases.backend_feature.values():
        if "gloo" in backends:
            backends.add(backend)
    source = SOURCE.read_text().replace('BACKEND != "mpi", "Only MPI supports', 'False, "Only MPI supports')
    source = source.replace('"gloo"', f'"{backend}"').replace("Backend.GLOO", f"Backend.{backend.upper()}")
    module = sys.modules[MODULE] = types.ModuleType(MODULE)
    exec(compile(source, SOURCE, "exec"), module.__dict__)

    class Tests(module.TestDistBackend, module.DistributedTest._DistTestBase):
        def setUp(self):
            super().setUp()
            module.INIT_METHOD = os.environ["INIT_METHOD"]
            self._start_processes(multiprocessing.get_context("fork").Process)

    Tests.setUpClass()
    return Tests


@contextlib.contextmanager
def silenced():
    """The ranks' logs repeat what the result holds."""
    saved = [os.dup(1), os.dup(2)]
    with tempfile.TemporaryFile() as log:
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
        try:
            yield
        finally:
            sys.stdout.flush()
            for descriptor, original in enumerate(saved, 1):
                os.dup2(original, descriptor)
                os.close(original)


def run(backend, pattern):
    """Each test's outcome, and its reason."""
    os.environ["INIT_METHOD"] = "file://"  # each test has its own file, but some are chosen by the scheme on import
    tests = load(backend)
    outcomes = {}
    for name in filter(pattern.search, unittest.defaultTestLoader.getTestCaseNames(tests)):
        with silenced():
            tests(name).run(result := unittest.TestResult())
        if problems := result.errors + result.failures:
            outcomes[name] = "failed", problems[0][1]
        else:
            outcomes[name] = ("skipped", result.skipped[0][1]) if result.skipped else ("passed", "")
        print(backend, name, outcomes[name][0], *[reason for _, reason in result.skipped], flush=True)
    return outcomes


def main(pattern=""):
    torch.set_num_threads(1)
    results = {backend: run(backend, re.compile(pattern)) for backend in ("libcomm", "gloo")}
    surprises = 0
    for name, (outcome, reason) in results["libcomm"].items():
        on_gloo = results["gloo"][name][0]
        if on_gloo == "passed" and outcome != "passed":
            known = next(
                (why for names, words, why in KNOWN if re.search(names, name) and re.search(words, reason)), None
            )
            surprises += known is None
            print(f"{name} {outcome}: {known or f'UNEXPECTED: {reason}'}")
        elif outcome != on_gloo or outcome == "failed":
            print(f"{name} {outcome}, and on gloo {on_gloo}", reason)
    for backend, outcomes in results.items():
        counts = collections.Counter(outcome for outcome, _ in outcomes.values())
        print(f"{backend}: {counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return 1 if surprises or not results["libcomm"] else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
