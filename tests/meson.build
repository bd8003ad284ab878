doctest = dependency('doctest', include_type: 'system')
doctest_main = declare_dependency(
  link_with: static_library('doctest_main', 'main.cpp', dependencies: doctest, override_options: ['optimization=0']),
  dependencies: doctest,
)
subdir('harness')
subdir('reference')
subdir('collectives')
subdir('reduce')
subdir('transport/rdma')
subdir('base')
subdir('conformance')
subdir('api')
