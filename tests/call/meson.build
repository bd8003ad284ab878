test(
  'callback queue',
  executable(
    'callback_queue_test',
    'callback_queue_test.cpp',
    dependencies: [doctest_main, internals_dep],
    override_options: ['optimization=0'],
  ),
  suite: ['short', 'threads'],
  timeout: 120,
)
test(
  'callbacks that make calls',
  executable('callbacks_test', 'callbacks_test.cpp', dependencies: harness_dep, override_options: ['optimization=0']),
  suite: ['short', 'threads'],
  timeout: 600,
)
