foreach folder : [
  'base', 'net', 'reduce', 'memory', 'topology', 'transport', 'segment', 'call', 'trace',
  'job', 'join', 'control', 'p2p', 'collective', 'gpu', 'communicator', 'api',
]
  subdir(folder)
endforeach

# The tests of the internals link this archive; everything else links the shared library.
internals = static_library(
  'comm_internals',
  library_sources,
  include_directories: internal_includes,
  dependencies: library_dependencies,
  cpp_args: library_arguments,
  link_whole: library_parts,
  gnu_symbol_visibility: 'inlineshidden',
)
internals_dep = declare_dependency(
  link_with: internals,
  include_directories: internal_includes,
  dependencies: library_dependencies,
)

# nodelete: the library's fork handlers and threads may outlive a dlclose.
library_link_arguments = ['-Wl,--version-script=' + meson.current_source_dir() / 'exports.map', '-Wl,-z,nodelete']
libcomm = shared_library(
  'comm',
  link_whole: internals,
  dependencies: library_dependencies,
  link_args: library_link_arguments,
  link_depends: 'exports.map',
  version: meson.project_version(),
  install: true,
)
libcomm_dep = declare_dependency(link_with: libcomm, include_directories: public_includes)
