fabric = static_library(
  'fabric',
  'fabric.cpp',
  'job.cpp',
  dependencies: [internals_dep, reference_dep],
  override_options: ['optimization=2'],
)
collectives_test = executable(
  'collectives_test',
  'average_test.cpp',
  'choice_test.cpp',
  'large_host_test.cpp',
  'results_test.cpp',
  'rules_test.cpp',
  'theory_test.cpp',
  link_with: fabric,
  dependencies: [doctest_main, internals_dep, reference_dep],
  override_options: ['optimization=1'],
)
test('collectives', collectives_test, args: '--test-suite-exclude=long,soak', suite: 'models', timeout: 300)
test('collectives at scale', collectives_test, args: '--test-suite=long', timeout: 600)
test('collectives soak', collectives_test, args: '--test-suite=soak', suite: 'soak', timeout: 1200)
