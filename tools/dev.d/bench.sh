# shellcheck shell=bash disable=SC2154  # tools/dev sets the variables
# The comparison with other libraries.

command_bench() {
    local environment word build=$root/build-dev/bench built=yes
    for word in "$@"; do
        case $word in -h | --help | --prefix | --prefix=*) built= ;; esac
    done
    require build bench
    environment=$(python_environment "$root/tools/bench/plotting.txt")
    if [ -n "$built" ]; then
        configure "$build" -Dtools=false -Dcuda=disabled --prefix="$build/installed" --libdir=lib
        quietly meson install -C "$build"
        set -- --prefix "$build/installed" "$@"
    fi
    PYTHONSAFEPATH=1 PYTHONPATH=$root "$environment/bin/python" -m tools.bench.compare "$cache/peers" "$@"
}
