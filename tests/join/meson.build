test(
  'job file',
  executable(
    'job_file_test',
    'job_file_test.cpp',
    cpp_args: '-DFORMAT_1="@0@"'.format(meson.current_source_dir() / 'format-1.job'),
    dependencies: [doctest_main, internals_dep],
    override_options: ['optimization=0'],
  ),
  suite: 'short',
)

join_support = static_library(
  'join_support',
  'support.cpp',
  dependencies: harness_dep,
  override_options: ['optimization=0'],
)
grow_test = executable(
  'grow_test',
  'grow_test.cpp',
  'refusals_test.cpp',
  link_with: [join_support, faults_support],
  dependencies: harness_dep,
  override_options: ['optimization=0'],
)
foreach name, suites : {'grow': ['short', 'threads'], 'refusals': ['short']}
  test('join ' + name, grow_test, args: '--test-suite=' + name, suite: ['faults'] + suites, timeout: 900)
endforeach

# Apart, since it replaces operator new.
churn_test = executable(
  'churn_test',
  'churn_test.cpp',
  'player.cpp',
  failing_allocations,
  link_with: [join_support, faults_support],
  dependencies: harness_dep,
  override_options: ['optimization=0'],
)
test('join churn', churn_test, suite: ['faults', 'short'], timeout: 900)
test(
  'join churn for 200 rounds',
  churn_test,
  env: {'CHURN_ROUNDS': '200', 'ALLOCATION_STRIDE': '1'},
  suite: 'soak',
  timeout: 3600,
)

if ibverbs.found()
  churn_on_rdma = ['FAULTS_TRANSPORT=rdma', churn_test, '--test-case=a job keeps its size*']
  in_guest = find_program('../softroce/run')
  test(
    'join churn on rdma',
    in_guest,
    args: ['env', 'CHURN_RANKS=4', churn_on_rdma],
    suite: 'softroce',
    is_parallel: false,
    timeout: 1260,
  )
  test(
    'join churn on rdma for 200 rounds',
    in_guest,
    args: ['env', 'CHURN_ROUNDS=200', churn_on_rdma],
    env: {'VM_TIMEOUT': '3600'},
    suite: 'soak',
    is_parallel: false,
    timeout: 3660,
  )
endif
