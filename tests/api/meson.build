# One program, since most of a small file's time to compile goes into its headers.
api_test = executable(
  'api_test',
  'arguments_test.cpp',
  'errors_test.cpp',
  'traffic_test.cpp',
  'threads_test.cpp',
  'copies_test.cpp',
  'memory_test.cpp',
  'persistent_test.cpp',
  'receives_test.cpp',
  'functions_test.cpp',
  'fork_test.cpp',
  dependencies: harness_dep,
  override_options: ['optimization=0'],
)
foreach name : ['arguments', 'errors', 'memory', 'copies', 'traffic', 'threads', 'persistent', 'receives', 'functions']
  test(
    'api ' + name,
    api_test,
    args: [f'--source-file=*/@name@_test.cpp', '--test-suite-exclude=one thread'],
    suite: name in ['threads', 'persistent', 'receives'] ? ['short', 'threads'] : 'short',
    timeout: 600,
  )
endforeach

# ThreadSanitizer has a thread of its own, and beside another thread a deadlock is only a warning.
test('api deadlocks', api_test, args: '--test-suite=one thread', suite: 'short', timeout: 600)
# Not for the sanitizers, whose own locks a fork can catch.
test('api fork', api_test, args: '--source-file=*/fork_test.cpp', timeout: 600)

if with_cuda
  test(
    'api on a device',
    executable(
      'api_gpu_test',
      'gpu_test.cpp',
      dependencies: [harness_dep, cuda_headers, dependency('dl')],
      override_options: ['optimization=0'],
    ),
    env: standin_environment,
    depends: standin_cuda,
    suite: 'device',
    timeout: 600,
  )
endif

# A program of its own, since it replaces operator new.
resources_test = executable('resources_test', 'resources_test.cpp', dependencies: harness_dep, override_options: ['optimization=0'])
test('api resources', resources_test, timeout: 600)
test('api resources at 1 GiB', resources_test, args: '--test-case=*a long buffer*', env: {'SOAK': '1'}, suite: 'soak', timeout: 600)

out_of_memory_test = executable(
  'out_of_memory_test',
  'out_of_memory_test.cpp',
  failing_allocations,
  dependencies: harness_dep,
  override_options: ['optimization=0'],
)
test('api out of memory', out_of_memory_test, suite: 'short', timeout: 900)
test(
  'api out of memory at every allocation',
  out_of_memory_test,
  env: {'ALLOCATION_STRIDE': '1'},
  suite: 'soak',
  timeout: 3600,
)

test(
  'C++ interface',
  executable('cpp_test', 'cpp_test.cpp', dependencies: harness_dep, override_options: ['optimization=0']),
  suite: 'short',
  timeout: 300,
)
