memory_test = executable(
  'memory_test',
  'arenas_test.cpp',
  'streaming_test.cpp',
  dependencies: [doctest_main, internals_dep],
  override_options: ['optimization=1'],
)
test('streaming copies', memory_test, args: '--source-file=*/streaming_test.cpp', suite: 'short')
test('arenas', memory_test, args: '--source-file=*/arenas_test.cpp', suite: 'short', timeout: 300)
