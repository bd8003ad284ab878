faults_support = static_library(
  'faults_support',
  'faults.cpp',
  'hosts.cpp',
  'workload.cpp',
  dependencies: processes_dep,
  override_options: ['optimization=1'],
)

# Each is a file and a doctest suite.
fault_suites = {
  'patience': [],
  'loss': ['short'],
  'stall': [],
  'mismatch': ['short'],
  'shrink': ['short'],
  'strangers': ['short'],
  'network': [],
  'confinement': [],
  'chaos': ['short'],
}
fault_sources = []
foreach name, _ : fault_suites
  fault_sources += name + '_test.cpp'
endforeach
faults_test = executable(
  'faults_test',
  fault_sources,
  link_with: faults_support,
  dependencies: harness_dep,
  override_options: ['optimization=0', 'unity=off'],  # faults_in_guest takes two of its objects
)
foreach name, suites : fault_suites
  test(
    'faults ' + name,
    faults_test,
    args: '--test-suite=' + name,
    suite: ['faults'] + suites,
    priority: name == 'patience' ? 1 : 0,  # its minute of sleep should overlap the other tests
    timeout: 900,
  )
endforeach

if ibverbs.found()
  # Without the suites that make hosts, which the guest cannot and would count as skipped.
  faults_in_guest = executable(
    'faults_in_guest',
    objects: faults_test.extract_objects('chaos_test.cpp', 'loss_test.cpp'),
    link_with: faults_support,
    dependencies: harness_dep,
  )
  test(
    'faults on rdma',
    find_program('../softroce/run'),
    args: [
      ['env', 'FAULTS_TRANSPORT=rdma', 'COMM_TRANSPORTS=rdma', 'CHAOS_FAULTS=1', 'CHAOS_ROUNDS=4', 'CHAOS_LANES=2'],
      faults_in_guest,
      '--test-case=chaos*,an abort*',
    ],
    suite: 'softroce',
    is_parallel: false,  # the guest takes every core
    timeout: 1260,
  )
endif

test(
  'faults counters',
  executable(
    'counters_test',
    'counters_test.cpp',
    link_with: faults_support,
    dependencies: [processes_dep, internals_dep],
    override_options: ['optimization=0'],
  ),
  suite: ['faults', 'short'],
  timeout: 600,
)

if is_variable('survive')
  test(
    'faults example',
    python,
    args: files('example_test.py'),
    env: {'SURVIVE': survive.full_path()} + mpirun_environment,
    depends: survive,
    suite: 'faults',
    timeout: 600,
  )
endif

if is_variable('comm_failures')
  test(
    'faults benchmark',
    python,
    args: files('benchmark_test.py'),
    env: {'COMM_FAILURES': comm_failures.full_path()},
    depends: comm_failures,
    suite: 'faults',
    timeout: 600,
  )
endif
