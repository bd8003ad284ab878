faults_support = static_library(
  'faults_support',
  'faults.cpp',
  'hosts.cpp',
  dependencies: processes_dep,
  override_options: ['optimization=1'],
)

# The suites that the Soft-RoCE guest runs too. The others make hosts, which it cannot, and would count as skipped.
loss_suite = static_library('loss', 'loss_test.cpp', dependencies: harness_dep, override_options: ['optimization=0'])
chaos_suite = static_library(
  'chaos',
  'chaos/chaos_test.cpp',
  'chaos/player.cpp',
  'chaos/round.cpp',
  'chaos/strike.cpp',
  'chaos/write_trap.cpp',
  dependencies: harness_dep,
  override_options: ['optimization=0'],
)
chaos_support = static_library(
  'chaos_support',
  'chaos/workload.cpp',
  failing_allocations,
  dependencies: processes_dep,
  override_options: ['optimization=1'],
)

faults_test = executable(
  'faults_test',
  'absence_test.cpp',
  'confinement_test.cpp',
  'control_test.cpp',
  'deadlock_test.cpp',
  'exclusion_test.cpp',
  'leftovers_test.cpp',
  'names_test.cpp',
  'network_test.cpp',
  'revoke_test.cpp',
  'shrink_test.cpp',
  'strangers_test.cpp',
  'stall_test.cpp',
  'mismatch_test.cpp',
  link_whole: loss_suite,
  link_with: faults_support,
  dependencies: harness_dep,
  override_options: ['optimization=0'],
)
foreach name, suites : {
  'loss': ['short', 'threads'],
  'stall': ['threads'],
  'mismatch': ['short', 'threads'],
  'shrink': ['short', 'threads'],
  'exclusion': ['short', 'threads'],
  'revoke': ['short', 'threads'],
  'strangers': ['short', 'threads'],
  'absence': [],
  'deadlock': [],  # not with ThreadSanitizer, whose own thread turns the errors into warnings
  'leftovers': [],
  'names': [],
  'control': [],
  'network': ['threads'],
  'confinement': [],
}
  test('faults ' + name, faults_test, args: '--test-suite=' + name, suite: ['faults'] + suites, timeout: 900)
endforeach
test(
  'faults leftovers of 1,000 cycles',
  faults_test,
  args: '--test-suite=leftovers',
  env: {'LEFTOVER_CYCLES': '1000'},
  suite: 'soak',
  timeout: 900,
)

# Apart, since it replaces operator new.
chaos_test = executable(
  'chaos_test',
  link_whole: [chaos_suite, chaos_support],
  link_with: faults_support,
  dependencies: harness_dep,
)
test('faults chaos', chaos_test, suite: ['faults', 'short', 'threads'], timeout: 900)
test('faults chaos for 2,000 rounds', chaos_test, env: {'CHAOS_ROUNDS': '2000'}, suite: 'soak', timeout: 3600)

if ibverbs.found()
  faults_in_guest = executable(
    'faults_in_guest',
    link_whole: [loss_suite, chaos_suite, chaos_support],
    link_with: faults_support,
    dependencies: harness_dep,
  )
  test(
    'faults on rdma',
    find_program('../softroce/run'),
    args: [
      ['env', 'FAULTS_TRANSPORT=rdma', 'COMM_TRANSPORTS=rdma', 'CHAOS_FAULTS=kill', 'CHAOS_ROUNDS=5', 'CHAOS_LANES=2'],
      faults_in_guest,
      '--test-case=chaos*,an abort*',
    ],
    suite: 'softroce',
    is_parallel: false,  # the guest takes every core
    timeout: 1260,
  )
endif

link_chaos_dep = declare_dependency(
  link_with: [
    static_library(
      'link_chaos',
      'link_chaos.cpp',
      'resets.cpp',
      dependencies: conformance_dep,
      override_options: ['optimization=0'],
    ),
    faults_support,
  ],
  dependencies: conformance_dep,
)
reset_test = executable('reset_test', 'reset_test.cpp', dependencies: link_chaos_dep, override_options: ['optimization=0'])
test('faults reset', reset_test, suite: ['faults', 'short', 'threads'], timeout: 900)
test('faults reset for 2,000 rounds', reset_test, env: {'LINK_CHAOS_ROUNDS': '2000'}, suite: 'soak', timeout: 3600)

if ibverbs.found()
  rdma_chaos = [
    fabric,
    '5',
    '0',
    executable(
      'rdma_chaos_test',
      'rdma_chaos_test.cpp',
      dependencies: [link_chaos_dep, rdma_jobs_dep],
      export_dynamic: true,
      override_options: ['optimization=0'],
    ),
  ]
  in_guest = find_program('../softroce/run')
  test('link chaos on rdma', in_guest, args: rdma_chaos, suite: 'softroce', is_parallel: false, timeout: 1260)
  test(
    'link chaos on rdma for 200 rounds',
    in_guest,
    args: ['env', 'LINK_CHAOS_ROUNDS=200', rdma_chaos],
    env: {'VM_TIMEOUT': '3600'},
    suite: 'soak',
    is_parallel: false,
    timeout: 3660,
  )
endif

injection_test = executable(
  'injection_test',
  'counters_test.cpp',
  'patience_test.cpp',
  link_with: faults_support,
  dependencies: [processes_dep, internals_dep],
  override_options: ['optimization=0'],
)
foreach name, suites : {'counters': ['short', 'threads'], 'patience': ['threads']}
  test('faults ' + name, injection_test, args: f'--source-file=*/@name@_test.cpp', suite: ['faults'] + suites, timeout: 600)
endforeach
test(
  'faults patience with real times',
  injection_test,
  args: '--source-file=*/patience_test.cpp',
  env: {'FAULTS_REAL_TIMES': '1'},
  suite: 'soak',
  timeout: 600,
)

if is_variable('survive')
  test(
    'faults example',
    python,
    args: files('example_test.py'),
    env: {'SURVIVE': survive.full_path(), 'REPLACE': replace.full_path()} + mpirun_environment,
    depends: [survive, replace],
    suite: 'faults',
    timeout: 600,
  )
endif

if is_variable('comm_failures')
  test(
    'faults benchmark',
    python,
    args: files('benchmark_test.py'),
    env: {'PROGRAM': comm_failures.full_path()},
    depends: comm_failures,
    suite: 'faults',
    timeout: 600,
  )
endif
