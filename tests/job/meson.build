test(
  'control mesh',
  executable(
    'control_mesh_test',
    'control_mesh_test.cpp',
    'job_test.cpp',
    dependencies: [doctest_main, internals_dep],
    override_options: ['optimization=0'],
  ),
  suite: 'short',
  timeout: 300,
)
