test(
  'settings',
  executable(
    'settings_test',
    'settings_test.cpp',
    cpp_args: '-DSOURCE_ROOT="@0@"'.format(meson.project_source_root()),
    dependencies: [doctest_main, internals_dep],
    override_options: ['optimization=0'],
  ),
  suite: 'short',
)
test(
  'files of the system',
  executable(
    'system_test',
    'system_test.cpp',
    failing_allocations,
    dependencies: [doctest_main, internals_dep],
    override_options: ['optimization=0'],
  ),
  suite: 'short',
)
