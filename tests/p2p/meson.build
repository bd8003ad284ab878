test(
  'match queue',
  executable(
    'match_queue_test',
    'match_queue_test.cpp',
    dependencies: [doctest_main, internals_dep],
    override_options: ['optimization=1'],
  ),
  suite: 'short',
  timeout: 300,
)
