# shellcheck shell=bash disable=SC2154  # tools/dev sets the variables
# The test command. To add a stage, write stage_NAME and list it in `stages`.
# A stage stops at its first failing command, which counts as one failure; `check` and `meson_tests` count and go on.

stages=(release minimal asan tsan fuzz softroce torch lint)
meson=(meson)

# record passed|failed|skipped NAME [REASON]
record() { printf '%s\t%s: %s\t%s\n' "$1" "$stage" "$2" "${3:-}" >>"$results"; }

# check NAME COMMAND...: counts a command as one test.
check() {
    if "${@:2}"; then record passed "$1"; else record failed "$1"; fi
}

# meson_tests FOLDER OPTION...: builds what the chosen tests need, runs them and counts each.
meson_tests() {
    local log=$1/meson-logs/$stage.json status=0
    rm -f "$log"
    "${meson[@]}" test -C "$1" --logbase "$stage" --num-processes "$jobs" "${@:2}" | grep --line-buffered -Ev '^(\[[0-9]+/[0-9]+\] |ninja: (Entering|no work)|$)' ||
        status=$?
    python3 tools/dev.d/outcomes.py "$log" "$stage" "$status" >>"$results"
}

release_build() {
    require build test-build test
    configure build-dev/release -Dtests=true -Dwerror=true -Dmpi=enabled -Drdma=enabled
    compile build-dev/release
}

# sanitized_build FOLDER SANITIZERS FLAG. Not -Werror, since instrumented code draws false warnings from gcc.
sanitized_build() {
    require build test-build test
    configure "$1" -Dtests=true -Db_sanitize="$2" -Db_lundef=false -Doptimization=1 -Ddebug=false \
        -Dcpp_args="-g1 $3" -Dcuda=disabled
}

# Every test that needs no virtual machine.
stage_release() {
    local path=$PATH
    release_build
    use_torch
    PATH=$path:$PATH # for its torchrun alone
    meson_tests build-dev/release --no-suite softroce
}

# The library and tools build and run without any of the optional parts.
stage_minimal() {
    require build
    configure build-dev/minimal -Dwerror=true -Doptimization=0 -D{rdma,cuda,mpi}=disabled
    compile build-dev/minimal
    check "allreduce without rdma, cuda and mpi" \
        quietly timeout 120 build-dev/minimal/tools/comm-perf allreduce -np 3 -b 8 -e 1M -f 16 -n 2
}

stage_asan() {
    # The check of virtual tables needs a pipe, so it misfires in the tests that run out of descriptors.
    sanitized_build build-dev/asan address,undefined -fno-sanitize=vptr
    export UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1
    meson_tests build-dev/asan --suite short --timeout-multiplier 4
}

stage_tsan() {
    sanitized_build build-dev/tsan thread -Wno-tsan # the fences that it warns of are between processes
    export TSAN_OPTIONS=halt_on_error=1:second_deadlock_stack=1
    # Older ThreadSanitizers cannot start where the kernel randomises addresses widely.
    if setarch -R true 2>/dev/null; then meson=(setarch -R meson); fi
    meson_tests build-dev/tsan --suite threads --timeout-multiplier 4
}

# A short, seeded run of each libFuzzer target.
stage_fuzz() {
    require build test-build fuzz
    CC=clang CXX=clang++ configure build-dev/fuzz -Dtests=true -Dtools=false -D{rdma,cuda,mpi}=disabled \
        -Db_sanitize=address,undefined -Db_lundef=false -Doptimization=1 -Ddebug=false \
        -Dcpp_args='-fsanitize=fuzzer-no-link -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS -g1'
    meson_tests build-dev/fuzz --suite fuzz
}

# RDMA on the kernel's Soft-RoCE devices, in QEMU.
stage_softroce() {
    if [ "$(uname -m)" != x86_64 ]; then
        record skipped "every test" "the virtual machine runs this machine's programs, and only as x86-64"
        return
    fi
    require softroce
    # The runner downloads a kernel, and a container often comes with no package lists or with old ones.
    if [ "$(id -u)" -eq 0 ] && command -v apt-get >/dev/null; then quietly apt-get update || true; fi
    release_build
    meson_tests build-dev/release --suite softroce
}

# Builds a wheel as where there is no CUDA toolkit, verbs or MPI, and installs it apart from the shared environment.
# Meson and the flags are those of the minimal stage, for the sake of ccache.
install_for_torch() {
    require build
    MESON=$(command -v meson)
    export MESON
    use_torch
    rm -rf build-dev/torch-{site,wheel}
    quietly python -m build --wheel --no-isolation --outdir build-dev/torch-wheel -Cbuild-dir=build-dev/torch \
        -Ccompile-args=-j"$jobs" -Csetup-args=-D{werror=true,optimization=0,b_ndebug=false,cuda=disabled,rdma=disabled}
    quietly pip install --no-deps --target build-dev/torch-site build-dev/torch-wheel/*.whl
    export PYTHONPATH=$root/build-dev/torch-site
}

stage_torch() {
    local status=0
    install_for_torch
    rm -f build-dev/torch/outcomes
    pytest --quiet --tb=short --outcomes=build-dev/torch/outcomes tests/torch || status=$?
    cat build-dev/torch/outcomes >>"$results"
    grep -q ^failed build-dev/torch/outcomes || return "$status"
}

# PyTorch's own distributed tests, on libcomm and on Gloo. They take minutes, so they run only when named.
stage_torch-upstream() {
    install_for_torch
    check "what passes on Gloo passes on libcomm, or is listed" python tests/torch/upstream.py
}

stage_lint() {
    local linter
    choose_files
    use_linters
    for linter in "${linters[@]}"; do check "$linter" "lint_$linter"; done
}

summarize() {
    awk -F '\t' '
        { ++count[$1] }
        $1 == "skipped" { print "skipped  " $2 ": " $3 }
        $1 == "failed" { failures = failures "FAILED   " $2 ($3 == "" ? "" : ": " $3) "\n" }
        END {
            printf "%s%d passed, %d failed, %d skipped\n", failures, count["passed"], count["failed"], count["skipped"]
            exit count["failed"] > 0
        }' "$results"
}

command_test() {
    local stage start status times=()
    if [ "${1:-}" = --list ]; then
        printf '%s\n' "${stages[@]}"
        return
    fi
    for stage in "$@"; do
        declare -F "stage_$stage" >/dev/null || die "there is no stage '$stage'; the stages are: ${stages[*]}"
    done
    cd "$root" || return
    results=$(mktemp)
    trap 'rm -f "$results"' EXIT

    for stage in "${@:-${stages[@]}}"; do
        echo "== $stage"
        start=$SECONDS
        # Not `(...) || ...`, inside which the shell would ignore `set -e`.
        set +e
        (
            set -e
            "stage_$stage"
        )
        status=$?
        set -e
        [ "$status" -eq 0 ] || record failed "the stage" "it stopped with status $status"
        times+=("$stage $((SECONDS - start)) s,")
        echo "== $stage took $((SECONDS - start)) s"
    done
    echo "== ${times[*]} in all $SECONDS s"
    summarize
}
