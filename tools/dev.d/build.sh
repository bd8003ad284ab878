# shellcheck shell=bash disable=SC2154  # tools/dev sets the variables
# Build folders, and the demonstration.

# Shows a command's output only if it fails.
quietly() {
    local output status=0
    output=$("$@" 2>&1) || status=$?
    [ "$status" -eq 0 ] || say "$output"
    return "$status"
}

# configure FOLDER OPTION...: sets up a build folder. Meson remembers a dependency that it did not find,
# so the folder starts afresh when the options or the installed packages have changed.
configure() {
    local folder=$1 stamp
    stamp="${*:2} $(stat --format %Y /var/lib/dpkg/status 2>/dev/null || true)"
    if [ "$(cat "$folder/configured" 2>/dev/null)" != "$stamp" ]; then
        rm -rf "$folder/meson-private"
        quietly meson setup "$folder" "$root" "${@:2}" || return
        echo "$stamp" >"$folder/configured"
    fi
    quietly ninja -C "$folder" build.ninja
}

# compile FOLDER [TARGET...]: on a terminal with ninja's line of progress, in a log with the failures alone.
compile() {
    if [ -t 1 ]; then
        ninja -C "$1" -j "$jobs" "${@:2}"
    else
        ninja -C "$1" -j "$jobs" --quiet "${@:2}"
    fi
}

command_demo() {
    [ $# -eq 0 ] || die "demo takes no arguments"
    require build
    cd "$root" || return
    say "Building in build-dev/demo"
    configure build-dev/demo -Dmpi=enabled -Dcuda=disabled
    compile build-dev/demo tools/comm-perf
    # Open MPI refuses root, and more ranks than physical cores, unless told otherwise.
    export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
    local demo=(mpirun -np $((jobs < 4 ? 2 : 4)) build-dev/demo/tools/comm-perf allreduce -b 8 -e 64M -f 4)
    say "${demo[*]}"
    "${demo[@]}"
}
