foreach name, suites : {
  'arguments': ['short'],
  'errors': ['short'],
  'memory': ['short'],
  'copies': ['short'],
  'traffic': ['short'],
  'threads': ['short', 'threads'],
  'resources': [],
}
  test(
    'api ' + name,
    executable(name + '_test', name + '_test.cpp', dependencies: harness_dep, override_options: ['optimization=0']),
    suite: suites,
    timeout: 600,
  )
endforeach

test(
  'C++ interface',
  executable('cpp_test', 'cpp_test.cpp', dependencies: harness_dep, override_options: ['optimization=0']),
  suite: 'short',
  timeout: 300,
)
