test(
  'engine',
  executable(
    'engine_test',
    'engine_test.cpp',
    dependencies: [doctest_main, internals_dep],
    override_options: ['optimization=0'],
  ),
  suite: ['short', 'threads'],
  timeout: 300,
)
