"""Lists the targets that a suite's tests need, as ninja names them: suite_targets.py BUILD_FOLDER SUITE"""

import json
import sys
from pathlib import Path


def main(build: str, suite: str) -> None:
    folder = Path(build).resolve()
    tests = json.loads((folder / "meson-info/intro-tests.json").read_text())
    targets = json.loads((folder / "meson-info/intro-targets.json").read_text())
    chosen = [test for test in tests if any(name.endswith(f":{suite}") for name in test["suite"])]
    needed = {target for test in chosen for target in test["depends"]}
    for target in targets:
        if target["id"] in needed:
            print(Path(target["filename"][0]).resolve().relative_to(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
