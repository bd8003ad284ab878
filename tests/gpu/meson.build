# The kernel's source needs no CUDA to run on the host.
lanes_test = executable(
  'lanes_test',
  'lanes_test.cpp',
  'model/job.cpp',
  'model/memory_model.cpp',
  cpp_args: ['-fno-strict-aliasing', '-DKERNEL_SOURCES="@0@"'.format(meson.project_source_root() / 'lib/gpu/kernel')],
  dependencies: [doctest_main, internals_dep],
  override_options: ['optimization=1'],
)
test('gpu lanes on weak memory', lanes_test, args: '--test-suite=weak', suite: 'device', timeout: 600)
test('gpu lanes as threads', lanes_test, args: '--test-suite-exclude=weak', suite: ['device', 'threads'], timeout: 600)

if not with_cuda
  test('device', find_program('sh'), args: ['-c', 'echo "this build has no CUDA Toolkit"; exit 77'], suite: ['device', 'threads'])
  subdir_done()
endif

subdir('driver')

device_test = executable(
  'device_test',
  'failures_test.cpp',
  'graphs_test.cpp',
  'paths_test.cpp',
  'speed_test.cpp',
  'streams_test.cpp',
  'threads_test.cpp',
  'tiers_test.cpp',
  cpp_args: '-DCUDA_STUB="@0@"'.format(toolkit / 'lib64/stubs/libcuda.so'),
  dependencies: [harness_dep, cuda_headers, dependency('dl')],
  override_options: ['optimization=0'],
)
gpu_kernels_test = executable(
  'gpu_kernels_test',
  'kernels_test.cpp',
  dependencies: [harness_dep, internals_dep, cuda_headers],
  override_options: ['optimization=0'],
)
# ThreadSanitizer gets the cases in which threads have most to share, since each communicator's memory costs it a second.
elsewhere = '--source-file-exclude=*/tiers_test.cpp,*/paths_test.cpp,*/speed_test.cpp'
racy = '*replays keep*,*abort from*,*revoke*,*killed*,*host memory is*,*follows the work*,*plan lives*'
foreach run : [
  ['device', device_test, [elsewhere, '--test-case-exclude=' + racy], []],
  ['device threads', device_test, [elsewhere, '--test-case=' + racy], ['threads']],
  ['device paths', device_test, ['--source-file=*/paths_test.cpp'], []],
  ['device staging', device_test, ['--test-case=a staged chunk*'], ['threads']],
  ['device tiers', device_test, ['--source-file=*/tiers_test.cpp', '--test-case-exclude=a staged chunk*'], []],
  ['gpu kernels', gpu_kernels_test, [], ['threads']],
]
  test(run[0], run[1], args: run[2], env: standin_environment, depends: standin_cuda, suite: ['device'] + run[3], timeout: 600)
endforeach

# NVIDIA's library needs a GPU, so libcomm's own takes its place.
test(
  'device speeds',
  device_test,
  args: '--test-suite=speed',
  env: standin_environment + {'GPU_TEST_NCCL': libnccl.full_path()},
  depends: [standin_cuda, libnccl],
  suite: 'device',
  timeout: 600,
)
test('gpu machine code', python, args: [files('machine_code_test.py'), kernel_image], suite: 'device', timeout: 300)

# A communicator runs one group of calls on streams at a time, so a message cannot overtake a collective there.
# The caller's own functions are refused on streams.
device_conformance = '--test-case-exclude=messages overtake a collective*,the caller?s function*'
foreach run : [
  ['ipc', 'shm', '1,2,3', 'device,device-mixed', '0'],
  ['ipc', 'shm+tcp', '5', 'some-device', '0'],
  ['ipc', 'shm+tcp', '4', 'device-mixed', '0'],
  ['staged', 'shm', '2', 'device-mixed', '0'],
  ['staged', 'tcp', '3', 'device-mixed,some-device', '0'],
  ['ipc', 'shm', '2', 'device-mixed,some-device', '1'],
  ['ipc', 'shm+tcp', '4', 'device-mixed', '1'],
  ['staged', 'tcp', '3', 'device-mixed,some-device', '1'],
]
  test(
    'device conformance @0@ @1@ @2@@3@'.format(run[0], run[1], run[2], run[4] == '1' ? ' from graphs' : ''),
    conformance,
    args: device_conformance,
    env: standin_environment
    + {
      'CONFORMANCE_TIERS': run[0],
      'CONFORMANCE_TRANSPORT': run[1],
      'CONFORMANCE_RANKS': run[2],
      'CONFORMANCE_MEMORY': run[3],
      'CONFORMANCE_GRAPHS': run[4],
      'CONFORMANCE_LENGTH': 'short',
    },
    depends: standin_cuda,
    suite: 'device',
    timeout: 900,
  )
endforeach

# ThreadSanitizer slows the stand-in's kernels tenfold, so it gets the cases in which threads have most to share.
foreach tier, transport : {'ipc': 'shm', 'staged': 'tcp'}
  test(
    'device sequences ' + tier,
    conformance,
    args: '--test-case=*in flight*,*random sequences*,*every root*,*keep their order*',
    env: standin_environment
    + {
      'CONFORMANCE_TIERS': tier,
      'CONFORMANCE_TRANSPORT': transport,
      'CONFORMANCE_RANKS': '2',
      'CONFORMANCE_MEMORY': 'device-mixed',
      'CONFORMANCE_LENGTH': 'short',
    },
    depends: standin_cuda,
    suite: ['device', 'threads'],
    timeout: 900,
  )
endforeach

if not ibverbs.found()
  subdir_done()
endif

gpudirect_test = executable(
  'gpudirect_test',
  'gpudirect_test.cpp',
  dependencies: [harness_dep, cuda_headers, dependency('dl')],
  override_options: ['optimization=0'],
)

# Preloaded, the stand-in also takes the verbs that register memory.
preloaded = ['env', 'LD_PRELOAD=' + standin_cuda.full_path()]
foreach name, command : {
  'gpudirect': [gpudirect_test],
  'device conformance gpudirect': [
    'CONFORMANCE_TRANSPORT=rdma',
    'CONFORMANCE_RANKS=2',
    'CONFORMANCE_MEMORY=device-mixed',
    'CONFORMANCE_LENGTH=short',
    conformance,
    device_conformance + ',every algorithm*',  # which take a minute under emulation
  ],
  'device conformance gpudirect from graphs': [
    'CONFORMANCE_TRANSPORT=rdma',
    'CONFORMANCE_RANKS=2',
    'CONFORMANCE_MEMORY=device-mixed',
    'CONFORMANCE_LENGTH=short',
    'CONFORMANCE_GRAPHS=1',
    conformance,
    '--test-case=*every root*,*in flight*',
  ],
}
  test(
    name,
    find_program('../softroce/run'),
    args: preloaded + command,
    depends: standin_cuda,
    suite: ['softroce', 'gpudirect'],
    is_parallel: false,
    timeout: 1260,
  )
endforeach
