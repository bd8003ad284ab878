# shellcheck shell=bash disable=SC2154  # tools/dev sets the variables
# The tests and the benchmark on a real GPU, whose machine may have neither a network nor a compiler.

gpu_programs=(tests/gpu/device_test tests/gpu/gpu_kernels_test tests/conformance/conformance tools/comm-perf)

# pack_for_gpu FOLDER: the programs, and the libraries that a bare machine lacks. The stand-in driver stays behind.
pack_for_gpu() {
    local build=build-dev/gpu-build nccl_program=tests/adapters/nccl/nccl_program program
    require build test-build
    configure "$build" -Dtests=true -Dwerror=true -Dcuda=enabled -Dmpi=disabled
    compile "$build" "${gpu_programs[@]}"
    mkdir -p "$1"
    for program in "${gpu_programs[@]}"; do
        install -s "$build/$program" "$1"
        ldd "$build/$program" | awk '/lib(comm|fmt)\./ {print $3}' | xargs --no-run-if-empty install -s -t "$1"
    done
    # The library goes apart, so that no other program takes it for NVIDIA's.
    if ninja -C "$build" -t query "$nccl_program" &>/dev/null; then
        compile "$build" "$nccl_program"
        install -s -D -t "$1/nccl" "$build/$nccl_program" "$build/adapters/nccl/libnccl.so.2"
    fi
    say "Copy this tree with $1 to a machine with a GPU, and run tools/dev gpu-test there."
}

# on_gpu SECONDS [NAME=VALUE...] PROGRAM ARGUMENT...: ends it after SECONDS, or else at the whole run's deadline.
# A PROGRAM that is not packed is looked for on the path.
on_gpu() {
    local wrapper settings=() status=0 seconds=$1
    shift
    while [[ $1 == *=* ]]; do
        settings+=("$1")
        shift
    done
    read -ra wrapper <<<"${GPU_TEST_WRAPPER:-}"
    if [ ${#wrapper[@]} -gt 0 ]; then
        seconds=$((seconds * 20))
    elif [ $((deadline - SECONDS)) -lt "$seconds" ]; then
        seconds=$((deadline > SECONDS ? deadline - SECONDS : 1))
    fi
    env PATH="$packed:$PATH" LD_LIBRARY_PATH="$packed${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" "${settings[@]}" \
        timeout "$seconds" "${wrapper[@]}" "$@" || status=$?
    [ "$status" -ne 124 ] || say "$1 was stopped after $seconds s"
    return "$status"
}

# gpu_conformance TRANSPORT RANKS MEMORY [GRAPHS]
gpu_conformance() {
    check "conformance over $1 in $3 memory${4:+, from graphs}" on_gpu 60 CONFORMANCE_LENGTH=short \
        CONFORMANCE_TRANSPORT="$1" CONFORMANCE_RANKS="$2" CONFORMANCE_MEMORY="$3" CONFORMANCE_GRAPHS="${4:-0}" \
        conformance --test-case='*every root*,*in flight*,*keep their order*'
}

# NVIDIA's own library, as PyPI's package has it or else as the loader knows it.
nvidias_nccl() {
    python3 -c 'import nvidia.nccl; print(nvidia.nccl.__path__[0] + "/lib/libnccl.so.2")' 2>/dev/null || echo libnccl.so.2
}

# Their kernels run side by side.
gpu_threads() {
    check kernels on_gpu 60 gpu_kernels_test
    check "2 to 8 ranks as threads" on_gpu 60 device_test --source-file='*/threads_test.cpp'
    if [ -z "${GPU_TEST_WRAPPER:-}" ]; then
        check speeds on_gpu 60 GPU_TEST_NCCL="${GPU_TEST_NCCL:-$(nvidias_nccl)}" device_test --test-suite=speed
    else
        record skipped speeds "they mean nothing under GPU_TEST_WRAPPER"
    fi
}

# Their kernels take turns in the driver's time slices, so each call takes milliseconds.
gpu_processes() {
    check "streams, graphs, failures and tiers" on_gpu 120 device_test --test-suite-exclude=stand-in,speed \
        --source-file-exclude='*/threads_test.cpp'
    if [ -x "$packed/nccl/nccl_program" ]; then
        check "an NCCL program" on_gpu 60 LD_LIBRARY_PATH="$packed/nccl:$packed${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
            "$packed/nccl/nccl_program" device
    else
        record skipped "an NCCL program" "the machine that built the programs has no nccl.h"
    fi
    gpu_conformance shm 2 device-mixed,some-device
    gpu_conformance shm 2 device-mixed 1
    gpu_conformance tcp 2 device-mixed
    if compgen -G '/dev/infiniband/uverbs*' >/dev/null; then
        gpu_conformance rdma 2 device-mixed
    else
        record skipped "conformance over rdma" "there is no RDMA card here, so GPUDirect has not run"
    fi
    check comm-perf on_gpu 30 comm-perf allreduce -np 2 --memory device -b 8 -e 2M -f 64 -n 5
}

gpu_training() {
    if ! python3 -c 'import torch; assert torch.cuda.is_available()' 2>/dev/null; then
        record skipped "PyTorch's DDP" "python3 has no torch that sees the GPU"
    elif ! python3 -c 'import libcomm' 2>/dev/null; then
        record skipped "PyTorch's DDP" "python3 has torch, but not libcomm: pip install this tree"
    else
        check "PyTorch's DDP" on_gpu 90 python3 tests/torch/gpu_ddp.py
    fi
}

command_gpu-test() {
    # shellcheck disable=SC2034  # `record` reads the stage
    local packed=$root/build-dev/gpu stage=gpu deadline=$((SECONDS + 465))
    cd "$root" || return
    case $* in
    --build)
        pack_for_gpu "$packed"
        return
        ;;
    '') ;;
    *) die "gpu-test takes only --build" ;;
    esac
    nvidia-smi -L 2>/dev/null | grep '^GPU' || die "there is no GPU here: nvidia-smi is missing, or lists none"
    [ -x "$packed/conformance" ] || die "$packed has no programs: make them with tools/dev gpu-test --build, on any machine"
    results=$(mktemp)
    trap 'rm -f "$results"' EXIT

    gpu_threads
    gpu_processes
    gpu_training
    summarize
}
