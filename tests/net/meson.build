test(
  'net',
  executable(
    'net_test',
    'connections_test.cpp',
    dependencies: [doctest_main, internals_dep],
    override_options: ['optimization=0'],
  ),
  suite: 'short',
)
