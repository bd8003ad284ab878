test(
  'streaming copies',
  executable('streaming_test', 'streaming_test.cpp', dependencies: [doctest_main, internals_dep], override_options: ['optimization=1']),
  suite: 'short',
)
