bootstrap_test = executable(
  'bootstrap_test',
  'crowding_test.cpp',
  'failures_test.cpp',
  'networks_test.cpp',
  'parsing_test.cpp',
  'starts_test.cpp',
  'support.cpp',
  dependencies: [processes_dep, internals_dep],
  override_options: ['optimization=0'],
)
sum_ranks = executable('sum_ranks', 'sum_ranks.c', dependencies: libcomm_dep)

foreach part : ['parsing', 'crowding', 'starts', 'failures', 'networks']
  test(
    'bootstrap ' + part,
    bootstrap_test,
    args: '--source-file=*/@0@_test.cpp'.format(part),
    suite: part == 'networks' ? [] : 'short',
    timeout: 600,
  )
endforeach

# A program of its own, since it replaces socket calls.
test(
  'bootstrap relay',
  executable(
    'relay_test',
    'relay_test.cpp',
    'support.cpp',
    dependencies: [processes_dep, internals_dep],
    override_options: ['optimization=0'],
  ),
  timeout: 600,
)

test(
  'bootstrap launchers',
  executable(
    'launchers_test',
    'launchers_test.cpp',
    'support.cpp',
    dependencies: [processes_dep, internals_dep],
    override_options: ['optimization=0'],
  ),
  env: {'PROGRAM': sum_ranks.full_path()},
  depends: sum_ranks,
  timeout: 600,
)

test(
  'bootstrap slurm',
  python,
  args: files('slurm_test.py'),
  env: {'PROGRAM': sum_ranks.full_path()},
  depends: sum_ranks,
  suite: 'slurm',
  timeout: 600,
)
