bootstrap_test = executable(
  'bootstrap_test',
  'failures_test.cpp',
  'launchers_test.cpp',
  'networks_test.cpp',
  'parsing_test.cpp',
  'starts_test.cpp',
  'support.cpp',
  dependencies: [processes_dep, internals_dep],
  override_options: ['optimization=0'],
)
sum_ranks = executable('sum_ranks', 'sum_ranks.c', dependencies: libcomm_dep)

foreach part : ['parsing', 'starts', 'failures', 'networks', 'launchers']
  test(
    'bootstrap ' + part,
    bootstrap_test,
    args: '--source-file=*/@0@_test.cpp'.format(part),
    env: {'PROGRAM': sum_ranks.full_path()},
    depends: sum_ranks,
    suite: part in ['parsing', 'starts', 'failures'] ? 'short' : [],
    timeout: 600,
  )
endforeach
