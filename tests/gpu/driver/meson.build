standin_cuda = shared_library(
  'cuda',
  'contexts.cpp',
  'graphs.cpp',
  'kernels.cpp',
  'memory.cpp',
  'queue.cpp',
  'streams.cpp',
  ibverbs.found() ? 'verbs.cpp' : [],
  soversion: '1',
  include_directories: internal_includes,
  dependencies: [cuda_headers, threads, dependency('dl'), ibverbs.partial_dependency(compile_args: true)],
  # The kernels read bytes as words, as a GPU may.
  cpp_args: '-fno-strict-aliasing',
  override_options: ['optimization=1'],
)
standin_environment = {'LD_LIBRARY_PATH': meson.current_build_dir()}
