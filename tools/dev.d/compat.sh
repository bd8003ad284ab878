# shellcheck shell=bash disable=SC2154  # tools/dev sets the variables
# What was built against a release still works on today's library. tests/compat/releases.txt lists the releases.

stage_compat() {
    once release_build
    python3 -B tests/compat/run.py build-dev/release >>"$results"
}
