# None of this needs an MPI to build. In the Python package it all lies beside the package's library.
if python_package
  preloads_folder = package_folder
  comm_run_folder = package_folder
  preloads_tag = 'python-runtime'
  preloads_rpath = '$ORIGIN'
  preloads_library = package_library
else
  preloads_folder = get_option('libdir') / 'libcomm-mpi'
  comm_run_folder = get_option('bindir')
  preloads_tag = 'runtime'
  preloads_rpath = '$ORIGIN:$ORIGIN/..'
  preloads_library = libcomm_dep
endif

mpi_preload = shared_library(
  'comm-preload',
  'preload.c',
  c_args: '-D_GNU_SOURCE',
  include_directories: public_includes,
  dependencies: [threads, dependency('dl')],
  # It is loaded into programs that have no sanitizer's runtime.
  override_options: ['b_sanitize=none', 'unity=off'],
  install: true,
  install_dir: preloads_folder,
  install_tag: preloads_tag,
)

mpi_adapters = []
foreach name, for_open_mpi : {'openmpi': 'true', 'mpich': 'false'}
  mpi_adapters += shared_library(
    'comm-' + name,
    'block.cpp',
    'call.cpp',
    'communicator.cpp',
    'counterpart.cpp',
    'cuda.cpp',
    'datatype.cpp',
    'entries.cpp',
    'error.cpp',
    'function.cpp',
    'job.cpp',
    'lifetime.cpp',
    'meeting.cpp',
    'memory.cpp',
    'process.cpp',
    'reduction.cpp',
    'request_errors.cpp', 'requests.cpp',
    'staging.cpp',
    cpp_args: ['-DCOMM_FOR_OPEN_MPI=' + for_open_mpi, '-fno-plt'],
    link_with: mpi_preload,
    dependencies: [preloads_library, threads, dependency('dl')],
    gnu_symbol_visibility: 'inlineshidden',
    link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
    link_depends: 'exports.map',
    # More would only take longer to compile.
    override_options: get_option('optimization') == '3' ? ['optimization=2'] : [],
    install: true,
    install_dir: preloads_folder,
    install_rpath: preloads_rpath,
    install_tag: preloads_tag,
  )
endforeach

comm_run = executable(
  'comm-run',
  'run.cpp',
  cpp_args: [
    '-DCOMM_PRELOAD="libcomm-preload.so"',
    '-DCOMM_INSTALLED_PRELOADS="@0@"'.format(relative_paths[1] / 'libcomm-mpi'),
  ],
  include_directories: public_includes,
  override_options: ['optimization=0'],
  install: true,
  install_dir: comm_run_folder,
  install_tag: preloads_tag,
)
