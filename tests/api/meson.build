# One program, since most of a small file's time to compile goes into its headers.
api_test = executable(
  'api_test',
  'arguments_test.cpp',
  'errors_test.cpp',
  'traffic_test.cpp',
  'threads_test.cpp',
  'copies_test.cpp',
  'memory_test.cpp',
  dependencies: harness_dep,
  override_options: ['optimization=0'],
)
foreach name : ['arguments', 'errors', 'memory', 'copies', 'traffic', 'threads']
  test(
    'api ' + name,
    api_test,
    args: f'--source-file=*/@name@_test.cpp',
    suite: name == 'threads' ? ['short', 'threads'] : 'short',
    timeout: 600,
  )
endforeach

# A program of its own, since it replaces operator new.
test(
  'api resources',
  executable('resources_test', 'resources_test.cpp', dependencies: harness_dep, override_options: ['optimization=0']),
  timeout: 600,
)

test(
  'C++ interface',
  executable('cpp_test', 'cpp_test.cpp', dependencies: harness_dep, override_options: ['optimization=0']),
  suite: 'short',
  timeout: 300,
)
