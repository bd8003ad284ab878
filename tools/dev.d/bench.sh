# shellcheck shell=bash disable=SC2154  # tools/dev sets the variables
# The comparison with other libraries.

command_bench() {
    local environment prefix=$root/build-dev/bench/installed
    require build bench
    cd "$root" || return
    environment=$(python_environment "$root/tools/bench/plotting.txt")
    configure build-dev/bench -Dtools=false --prefix="$prefix" --libdir=lib
    quietly meson install -C build-dev/bench
    "$environment/bin/python" -m tools.bench.compare "$cache/peers" "$prefix" "$@"
}
