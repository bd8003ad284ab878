test(
  'reduce',
  executable(
    'reduce_test',
    'average_test.cpp',
    'reduce_test.cpp',
    dependencies: [doctest_main, internals_dep, reference_dep],
    override_options: ['optimization=0'],
  ),
  suite: 'short',
  timeout: 300,
)
