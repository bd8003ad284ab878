test(
  'resumable link',
  executable(
    'resumable_link_test',
    'resumable_link_test.cpp',
    dependencies: [doctest_main, internals_dep],
    override_options: ['optimization=1'],
  ),
  suite: 'short',
  timeout: 300,
)
subdir('rdma')
