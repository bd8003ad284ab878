test(
  'host layout',
  executable(
    'host_layout_test',
    'domains_test.cpp',
    'host_layout_test.cpp',
    cpp_args: hwloc.found() ? ['-DWITH_HWLOC'] : [],
    dependencies: [doctest_main, internals_dep],
    override_options: ['optimization=0'],
  ),
  env: {'HWLOC_XMLFILE': meson.current_source_dir() / 'two_sockets.xml'},
  suite: 'short',
)
