# shellcheck shell=bash disable=SC2154  # tools/dev sets the variables
# The test command. To add a stage, write stage_NAME and list it in `stages` or `named_stages`.
# A stage stops at its first failing command, which counts as one failure; `check` and `meson_tests` count and go on.

stages=(release compat minimal asan tsan fuzz softroce torch lint)
# These run only when named.
named_stages=(quick soak slurm mpi-programs benchmark torch-upstream frameworks installs lint-apart)
meson=(meson)
tests_at_once=$jobs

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
    "${meson[@]}" test -C "$1" --logbase "$stage" --num-processes "$tests_at_once" "${@:2}" | grep --line-buffered -Ev '^(\[[0-9]+/[0-9]+\] |ninja: (Entering|no work)|$)' ||
        status=$?
    python3 tools/dev.d/outcomes.py "$log" "$stage" "$status" >>"$results"
}

# once FUNCTION: runs it unless it has already succeeded in this run. If it is running in the background, waits for that.
once() {
    (
        flock 9
        [ ! -e "$scratch/$1.done" ] || exit 0
        "$1"
        touch "$scratch/$1.done"
    ) 9>"$scratch/$1.lock"
}

configure_release() {
    require build test-build test
    configure build-dev/release -Dtests=true -Dwerror=true -Dmpi=enabled -Drdma=enabled -Dhwloc=enabled
}

release_build() {
    configure_release
    compile build-dev/release
}

# sanitized_build FOLDER SUITE OPTION...: builds what the suite needs. -Og compiles in half the time of -O1.
# Not -Werror, since instrumented code draws false warnings from gcc.
sanitized_build() {
    local names targets
    require build test-build
    configure "$1" -Dtests=true -Db_lundef=false -Doptimization=g -Ddebug=false "${@:3}"
    names=$(python3 tools/dev.d/suite_targets.py "$1" "$2")
    mapfile -t targets <<<"$names"
    compile "$1" "${targets[@]}"
}

# Every test that needs no virtual machine.
stage_release() {
    local path nvidia
    once release_build
    use_promtool
    path=$PATH
    use_torch
    nvidia=$(python_environment "$root/tools/dev.d/nvidia.txt")
    nvidia=$(echo "$nvidia"/lib/python3*/site-packages/nvidia)
    export NEWEST_NCCL=$nvidia/nccl/include
    PATH=$path:$nvidia/cu13/bin:$PATH # torch's environment is there for its torchrun alone
    meson_tests build-dev/release --no-suite softroce --no-suite soak --no-suite slurm --no-suite mpi-programs
}

# The loop for everyday work. Its tests mostly sleep, so twice as many run at once, and the linters beside them.
stage_quick() {
    once release_build
    choose_changed_files
    if [ ${#files[@]} -gt 0 ]; then
        use_linters
        (
            renice -n 10 -p $BASHPID >/dev/null || true
            check_linters
        ) &>"$scratch/quick.log" &
    fi
    tests_at_once=$((2 * jobs))
    meson_tests build-dev/release --suite short --suite models
    [ ${#files[@]} -gt 0 ] || return 0
    echo "Changed files to lint: ${#files[@]}"
    wait $!
    cat "$scratch/quick.log"
}

# What is too long for every change: long runs of chaos among ranks and links, 256 MiB through every algorithm, calls
# of 1 GiB, every case on 64 ranks and on a plug-in, many ranks on RDMA, and real waits of a minute.
stage_soak() {
    [ "$(uname -m)" != x86_64 ] || require softroce
    once release_build
    meson_tests build-dev/release --suite soak
}

# Jobs under a real Slurm, on two nodes that are network namespaces. It needs root.
stage_slurm() {
    require test slurm
    once release_build
    meson_tests build-dev/release --suite slurm
}

# hpcc, LAMMPS and mpi4py under comm-run, and its buffers of over 2 GiB.
stage_mpi-programs() {
    local environment
    require mpi-programs
    once release_build
    environment=$(python_environment "$root/tools/dev.d/mpi4py.txt")
    MPI4PY_PYTHON=$environment/bin/python meson_tests build-dev/release --suite mpi-programs
}

# Holds to their limits the time that each kind of failure takes to reach every rank, and the growth of time with the
# number of items. It needs an idle machine.
stage_benchmark() {
    once release_build
    check "every failure is named within its limit" build-dev/release/tools/comm-failures
    check "ten times the items take at most twenty times as long" build-dev/release/tools/comm-growth
}

minimal_build() {
    require build
    configure build-dev/minimal -Dwerror=true -Doptimization=0 -D{rdma,cuda,mpi}=disabled
    compile build-dev/minimal
}

# The library and tools build and run without any of the optional parts.
stage_minimal() {
    once minimal_build
    check "allreduce without rdma, cuda and mpi" \
        quietly timeout 120 build-dev/minimal/tools/comm-perf allreduce -np 3 -b 8 -e 1M -f 16 -n 2
}

# The check of virtual tables needs a pipe, so it misfires in the tests that run out of descriptors.
asan_build() {
    sanitized_build build-dev/asan short -Db_sanitize=address,undefined -Dcpp_args='-g1 -fno-sanitize=vptr' -Dcuda=disabled
}

# The models are left out, as they cost minutes here: the conformance suite and the fuzzers run the same code.
stage_asan() {
    require test
    once asan_build
    export UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1 ALLOCATION_STRIDE=211
    meson_tests build-dev/asan --suite short --timeout-multiplier 4
}

# The fences that gcc warns of are between processes. The stand-in needs no machine code.
tsan_build() { sanitized_build build-dev/tsan threads -Db_sanitize=thread -Dcpp_args='-g1 -Wno-tsan' -Dgpu_architectures=; }

stage_tsan() {
    require test
    once tsan_build
    export TSAN_OPTIONS=halt_on_error=1:second_deadlock_stack=1
    # Older ThreadSanitizers cannot start where the kernel randomises addresses widely.
    if setarch -R true 2>/dev/null; then meson=(setarch -R meson); fi
    meson_tests build-dev/tsan --suite threads --timeout-multiplier 4
}

fuzz_build() {
    require fuzz
    CC=clang CXX=clang++ sanitized_build build-dev/fuzz fuzz -Dtools=false -D{rdma,cuda,mpi}=disabled \
        -Db_sanitize=address,undefined \
        -Dcpp_args='-fsanitize=fuzzer-no-link -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS -g1'
}

# A short, seeded run of each libFuzzer target.
stage_fuzz() {
    once fuzz_build
    meson_tests build-dev/fuzz --suite fuzz
}

# RDMA on the kernel's Soft-RoCE devices, in one QEMU guest.
stage_softroce() {
    if [ "$(uname -m)" != x86_64 ]; then
        record skipped "every test" "the virtual machine runs this machine's programs, and only as x86-64"
        return
    fi
    require softroce
    # The runner downloads a kernel, and a container often comes with no package lists or with old ones.
    if [ "$(id -u)" -eq 0 ] && command -v apt-get >/dev/null; then quietly apt-get update || true; fi
    once release_build
    meson=(tests/softroce/run --share meson)
    meson_tests build-dev/release --suite softroce
}

# Builds a wheel as where there is no CUDA toolkit, verbs or MPI, and installs it apart from the shared environment.
# Meson and the flags are those of the minimal stage, for the sake of ccache.
torch_build() {
    require build
    MESON=$(command -v meson)
    export MESON
    use_torch
    rm -rf build-dev/torch-{site,wheel}
    quietly python -m build --wheel --no-isolation --outdir build-dev/torch-wheel -Cbuild-dir=build-dev/torch \
        -Ccompile-args=-j"$jobs" -Csetup-args=-D{werror=true,optimization=0,b_ndebug=false,cuda=disabled,rdma=disabled}
    quietly pip install --no-deps --target build-dev/torch-site build-dev/torch-wheel/*.whl
}

install_for_torch() {
    once torch_build
    use_torch
    export PYTHONPATH=$root/build-dev/torch-site
}

# torch_tests OPTION...: runs pytest, and counts each test.
torch_tests() {
    local status=0
    rm -f build-dev/torch/outcomes
    pytest --quiet --tb=short --outcomes=build-dev/torch/outcomes "$@" || status=$?
    cat build-dev/torch/outcomes >>"$results"
    grep -q ^failed build-dev/torch/outcomes || return "$status"
}

# CUDA tensors run on the stand-ins, with the release stage's library in place of the wheel's, which has no CUDA.
stage_torch() {
    local release=$root/build-dev/release preload=
    configure_release
    if ninja -C "$release" -t query torch_standins &>/dev/null; then
        compile "$release" torch_standins
        preload=$release/tests/torch/cuda/libstandin_cudart.so:$release/lib/libcomm.so
    fi
    install_for_torch
    torch_tests tests/python --ignore=tests/python/slow
    torch_tests tests/torch --ignore=tests/torch/cuda
    LD_PRELOAD=$preload torch_tests tests/torch/cuda
}

# PyTorch's own distributed tests, on libcomm and on Gloo. They take minutes, so they run only when named.
stage_torch-upstream() {
    install_for_torch
    check "what passes on Gloo passes on libcomm, or is listed" python tests/torch/upstream.py
}

# Unchanged programs of Trainer, Accelerate, Lightning and DeepSpeed, under comm-run and without; and torchft.
stage_frameworks() {
    local environment
    install_for_torch
    environment=$(python_environment tools/dev.d/frameworks.txt "$(python_environment tools/dev.d/torch.txt)")
    FRAMEWORKS=$environment torch_tests tests/python/slow/test_frameworks.py
    environment=$(python_environment tools/dev.d/torchft.txt "$(python_environment tools/dev.d/torch.txt)")
    check "torchft replaces a killed replica" \
        quietly timeout 600 "$environment/bin/python" tests/python/slow/programs/torchft_replicas.py
}

# pip installs the wheel, and the last commit by its git URL, in fresh environments with and without torch.
stage_installs() {
    install_for_torch
    WHEEL=$(echo "$root"/build-dev/torch-wheel/*.whl) torch_tests tests/python/slow/test_installs.py
}

check_linters() {
    local linter
    use_linters
    for linter in "${linters[@]}"; do check "$linter" "lint_$linter"; done
}

lint_everything() {
    local stage=lint
    choose_files
    check_linters &>"$scratch/lint.log"
}

stage_lint() {
    use_linters
    once lint_everything
    cat "$scratch/lint.log"
    check "clang-tidy's units hide no finding" test_tidy_units
}

# clang-tidy on each source alone, which is slower, and also finds a source that leans on another's includes.
stage_lint-apart() {
    # shellcheck disable=SC2034  # `lint_clang-tidy` reads it
    local tidy_unit_size=1
    choose_files
    use_linters
    check clang-tidy lint_clang-tidy
}

# in_background NICENESS|idle FUNCTION...: does these one after another, on cores that the running stage leaves idle.
# One that fails here is done again by its stage, which shows why.
in_background() {
    set -m # a process group of its own, for `end_run` to end
    (
        set +em
        if [ "$1" = idle ]; then chrt --idle --pid 0 $BASHPID; else renice -n "$1" -p $BASHPID; fi
        for work in "${@:2}"; do
            (
                set -e
                once "$work"
            )
        done
    ) </dev/null &>/dev/null &
    set +m
}

# Tests sleep and guests wait, so the whole run builds for its later stages and lints meanwhile.
work_ahead() {
    local wanted=(build test-build test fuzz torch lint)
    [ "$(uname -m)" != x86_64 ] || wanted+=(softroce)
    require "${wanted[@]}" # here, since sudo may ask for a password
    in_background 0 use_torch
    in_background 10 minimal_build asan_build tsan_build fuzz_build torch_build
    # No stage waits for it until the last, so it leaves the cores to the builds, and has them while the guest sleeps.
    in_background idle lint_everything
}

end_run() {
    local group
    for group in $(jobs -pr); do kill -- "-$group" 2>/dev/null || true; done
    wait
    rm -rf "$scratch"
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
        printf '%s\n' "${stages[@]}" "${named_stages[@]}"
        return
    fi
    for stage in "$@"; do
        declare -F "stage_$stage" >/dev/null || die "there is no stage '$stage'; the stages are: ${stages[*]} ${named_stages[*]}"
    done
    cd "$root" || return
    scratch=$(mktemp -d)
    results=$scratch/results
    : >"$results"
    trap end_run EXIT
    [ $# -gt 0 ] || work_ahead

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
