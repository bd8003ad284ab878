# As a third party would build it: with the public headers, and linked to nothing of ours.
unix_plugin = shared_library(
  'unix_plugin',
  meson.project_source_root() / 'examples/unix_plugin.c',
  include_directories: public_includes,
  implicit_include_directories: false,
)
faulty_plugin = shared_library('faulty', 'faulty.c', include_directories: internal_includes)

test(
  'plug-in',
  executable(
    'plugin_test',
    'plugin_test.cpp',
    cpp_args: ['-DFAULTY="@0@"'.format(faulty_plugin.full_path())],
    dependencies: harness_dep,
    override_options: ['optimization=0'],
  ),
  depends: faulty_plugin,
  suite: 'short',
  timeout: 300,
)
foreach length, suites : {'short': [], 'full': ['soak']}
  test(
    length + ' conformance plug-in',
    conformance,
    env: {'CONFORMANCE_TRANSPORT': unix_plugin.full_path(), 'CONFORMANCE_RANKS': '2,5', 'CONFORMANCE_LENGTH': length},
    depends: unix_plugin,
    suite: suites,
    timeout: 1200,
  )
endforeach
