test(
  'timeline',
  executable(
    'timeline_test',
    'timeline_test.cpp',
    dependencies: [harness_dep, dependency('nlohmann_json', include_type: 'system')],
    override_options: ['optimization=0'],
  ),
  suite: 'short',
  timeout: 300,
)
