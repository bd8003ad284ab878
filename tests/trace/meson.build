test(
  'timeline',
  executable(
    'timeline_test',
    'timeline_test.cpp',
    dependencies: [harness_dep, dependency('nlohmann_json', include_type: 'system')],
    override_options: ['optimization=0'],
  ),
  suite: 'short',
  timeout: 300,
)

test(
  'wait ledger',
  executable(
    'wait_ledger_test',
    'wait_ledger_test.cpp',
    dependencies: [doctest_main, internals_dep],
    override_options: ['optimization=0'],
  ),
  suite: 'short',
)
