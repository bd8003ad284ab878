project(
  'libcomm',
  'c',
  'cpp',
  version: '0.1.0',
  meson_version: '>=1.0.0',
  # Most of a small file's time goes into the standard headers, so compiling many together is several times faster.
  default_options: ['cpp_std=c++20', 'c_std=c11', 'warning_level=2', 'buildtype=release', 'unity=on', 'unity_size=24'],
)

cpp = meson.get_compiler('cpp')
add_project_arguments(cpp.get_supported_arguments('-Wshadow', '-Wconversion', '-ffp-contract=off'), language: 'cpp')

public_includes = include_directories('include')
internal_includes = include_directories('.', 'include')
threads = dependency('threads')
python_package = get_option('python') or get_option('torch')
if python_package
  subdir('adapters/python/dependencies')
else
  fmt = dependency('fmt', include_type: 'system')
endif

# For the tools and tests alone. They use MPI's C interface, whose library lacks the C++ one.
mpi = dependency('mpi', language: 'c', required: get_option('mpi'), include_type: 'system')
if mpi.found()
  mpi = declare_dependency(dependencies: mpi, compile_args: ['-DOMPI_SKIP_MPICXX', '-DMPICH_SKIP_MPICXX'])
endif

# Each folder adds to these.
library_sources = []
library_dependencies = [fmt, threads, dependency('dl')]
# gcc's budget for inlining is per unit, and a large one would spend it before the path of a small call.
library_arguments = cpp.get_id() == 'gcc' ? ['--param=inline-unit-growth=200'] : []
library_parts = []

subdir('collectives')
subdir('bootstrap')
subdir('lib')
subdir('packaging')
if python_package
  subdir('adapters/python')
endif
if get_option('torch')
  subdir('adapters/torch')
endif
subdir('adapters/nccl')
subdir('adapters/mpi')
if get_option('tools')
  subdir('tools')
endif
if get_option('tests')
  subdir('examples')
  subdir('tests')
endif
