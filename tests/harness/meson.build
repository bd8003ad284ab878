processes_dep = declare_dependency(
  link_with: static_library(
    'harness',
    'meeting.cpp',
    'processes.cpp',
    include_directories: internal_includes,
    dependencies: [doctest, fmt],
    override_options: ['optimization=1'],
  ),
  include_directories: internal_includes,
  dependencies: [doctest_main, fmt, threads],
)
harness_dep = declare_dependency(dependencies: [processes_dep, libcomm_dep])
# For a program to add to its sources, since it replaces operator new.
failing_allocations = files('failing_allocations.cpp')

test(
  'harness',
  executable('harness_test', 'harness_test.cpp', dependencies: processes_dep, override_options: ['optimization=0']),
  suite: 'short',
)
