test('tools/dev', python, args: files('dev_test.py'), timeout: 300)
test('tools/dev bench', python, args: files('bench_test.py'), suite: 'short')

if not get_option('tools')
  subdir_done()
endif

test(
  'comm-perf examples',
  executable(
    'examples_test',
    'examples_test.cpp',
    perf_examples,
    dependencies: [doctest_main, reference_dep],
    override_options: ['optimization=1'],
  ),
  suite: 'short',
  timeout: 300,
)

test(
  'comm-growth',
  python,
  args: files('growth_test.py'),
  env: {'COMM_GROWTH': comm_growth.full_path()},
  depends: comm_growth,
  timeout: 300,
)

late_rank = executable('late_rank', 'late_rank.c', c_args: '-D_GNU_SOURCE', dependencies: libcomm_dep)
test(
  'comm-top --trace',
  python,
  args: files('trace_test.py'),
  env: {'COMM_TOP': comm_top.full_path(), 'LATE_RANK': late_rank.full_path()},
  depends: [comm_top, late_rank],
  is_parallel: false,
  timeout: 300,
)

faults = shared_module('faults', 'faults.c', include_directories: public_includes)
perf_environment = {'COMM_PERF': comm_perf.full_path(), 'FAULTS': faults.full_path()}

# A preloaded library, like Open MPI's leaks, would upset the sanitizers, so those parts are not in `short`.
perf_parts = {'Results': ['short'], 'Output': ['short'], 'Options': ['short'], 'Launch': [], 'Faults': []}
if 'MPIRUN' in mpirun_environment
  perf_parts += {'Mpirun': []}
endif
foreach part, suites : perf_parts
  test(
    'comm-perf ' + part.to_lower(),
    python,
    args: [files('perf_test.py'), part],
    env: perf_environment + mpirun_environment,
    depends: [comm_perf, faults],
    suite: suites,
    timeout: 300,
  )
endforeach

test(
  'comm-perf as nccl-tests',
  python,
  args: files('nccl_tests_test.py'),
  env: perf_environment + mpirun_environment,
  depends: comm_perf,
  timeout: 300,
)

if with_cuda
  gpu_environment = {'COMM_DOCTOR': comm_doctor.full_path(), 'OWN_NCCL': libnccl.full_path()}
  test(
    'tools on the stand-in',
    python,
    args: files('gpu_test.py'),
    env: perf_environment + gpu_environment + standin_environment,
    depends: [comm_perf, comm_doctor, faults, libnccl, standin_cuda],
    suite: 'device',
    timeout: 600,
  )
else
  test(
    'tools on the stand-in',
    find_program('sh'),
    args: ['-c', 'echo "this build has no CUDA Toolkit"; exit 77'],
    suite: 'device',
  )
endif

foreach part, suites : {'Alone': ['short'], 'Pairs': [], 'Hosts': [], 'SoftRoce': ['softroce']}
  test(
    'comm-doctor ' + part.to_lower(),
    python,
    args: [files('doctor_test.py'), part],
    env: {'COMM_DOCTOR': comm_doctor.full_path()} + mpirun_environment,
    depends: comm_doctor,
    suite: suites,
    is_parallel: part not in ['Hosts', 'SoftRoce'],
    timeout: 300,
  )
endforeach
