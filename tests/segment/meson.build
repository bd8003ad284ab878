segment_test = executable(
  'segment_test',
  'segment_test.cpp',
  link_with: faults_support,
  dependencies: harness_dep,
  override_options: ['optimization=0'],
)
test('segment', segment_test, args: '--test-suite-exclude=footprint', suite: ['short', 'threads'], timeout: 600)
test('segment footprint', segment_test, args: '--test-suite=footprint', timeout: 600)

test(
  'segment ring',
  executable(
    'ring_test',
    'copy_trials_test.cpp',
    'ring_test.cpp',
    dependencies: [doctest_main, internals_dep],
    override_options: ['optimization=0'],
  ),
  suite: ['short', 'threads'],
  timeout: 300,
)
