library_sources += files(
  'api/boundary.cpp',
  'api/memory.cpp',
  'base/descriptor.cpp',
  'base/error.cpp',
  'base/log.cpp',
  'base/parse.cpp',
  'base/settings.cpp',
  'base/system.cpp',
  'core/executor.cpp',
  'memory/mapping.cpp',
  'memory/pool.cpp',
  'memory/region.cpp',
  'memory/slicing.cpp',
  'net/address.cpp',
  'net/interfaces.cpp',
  'net/socket.cpp',
  'transport/link.cpp',
  'transport/open.cpp',
  'transport/plugin/plugin.cpp',
  'transport/shm/link.cpp',
  'transport/shm/local_socket.cpp',
  'transport/shm/shm.cpp',
  'transport/shm/side_channel.cpp',
  'transport/stream_link.cpp',
  'transport/tcp/tcp.cpp',
)
subdir('reduce')
subdir('transport/rdma')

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

libcomm = shared_library(
  'comm',
  link_whole: internals,
  dependencies: library_dependencies,
  # nodelete: the library's fork handlers and threads may outlive a dlclose.
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'exports.map', '-Wl,-z,nodelete'],
  link_depends: 'exports.map',
  version: meson.project_version(),
  install: true,
)
libcomm_dep = declare_dependency(link_with: libcomm, include_directories: public_includes)
