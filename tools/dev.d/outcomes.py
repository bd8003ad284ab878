"""Turns a log of `meson test` into lines of outcome, name and reason: outcomes.py LOG STAGE MESON_STATUS

The output of each test that failed goes to standard error.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

LINES_SHOWN = 200
NO_CASE_RAN = re.compile(r"^\[doctest\] test cases: +0 \|", re.MULTILINE)
# How a test that passes as a whole tells of a part that it could not run.
PART_SKIPPED = re.compile(r"^(?:.*MESSAGE: )?skip(?:ped)?: *(.+)$", re.MULTILINE | re.IGNORECASE)


def outcomes(test: dict[str, Any], output: str) -> list[tuple[str, str]]:
    """The test's own outcome and its reason, then those of the parts that it skipped."""
    reasons = list(dict.fromkeys(PART_SKIPPED.findall(output)))
    if test["result"] == "SKIP":
        said = reasons or output.strip().splitlines()
        return [("skipped", said[-1])] if said else [("failed", "it skipped without saying why")]
    if test["result"] not in ("OK", "EXPECTEDFAIL"):
        return [("failed", "timed out" if test["result"] == "TIMEOUT" else f"status {test['returncode']}")]
    if NO_CASE_RAN.search(output):
        return [("skipped", reason) for reason in reasons] or [("failed", "it ran no test case")]
    return [("passed", "")] + [("skipped", reason) for reason in reasons]


def main(log: str, stage: str, meson_status: str) -> int:
    lines = Path(log).read_text().splitlines() if Path(log).exists() else []
    if not lines:
        print("No test ran.", file=sys.stderr)
        return 1
    failed = False
    for test in map(json.loads, lines):
        output = test.get("stdout", "") + test.get("stderr", "")
        for outcome, reason in outcomes(test, output):
            print(outcome, f"{stage}: {test['name']}", " ".join(reason.split()), sep="\t")
            if outcome == "failed":
                failed = True
                print(f"---- {test['name']}: {reason}", *output.splitlines()[-LINES_SHOWN:], sep="\n", file=sys.stderr)
    # Meson may also fail with no test to blame, when it is interrupted.
    return 0 if failed else int(meson_status)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
