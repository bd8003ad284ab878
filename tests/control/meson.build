# The agreement is built here without the rest of the library, so this fails to link if it comes to need any of it.
test(
  'shrink agreement',
  executable(
    'shrink_agreement_test',
    'shrink_agreement_test.cpp',
    'simulation.cpp',
    '../../lib/control/shrink_agreement.cpp',
    include_directories: internal_includes,
    dependencies: [doctest_main, fmt],
    override_options: ['optimization=1'],
  ),
  suite: 'models',
  timeout: 300,
)
