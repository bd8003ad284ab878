# One library for both extensions, so that a process has one pool and one view of its waits. It is linked again because
# a wheel cannot hold the symbolic link that gives the installed library its soname.
package_library = declare_dependency(
  link_with: shared_library(
    'comm',
    link_whole: internals,
    dependencies: library_dependencies,
    link_args: library_link_arguments,
    soversion: meson.project_version().split('.')[0],
    install: true,
    install_dir: package_folder,
    install_tag: 'python-runtime',
  ),
  link_args: '-Wl,-rpath,$ORIGIN',
  include_directories: public_includes,
)

core = package_python.extension_module(
  '_core',
  'array.cpp',
  'call.cpp',
  'calls.cpp',
  'element.cpp',
  'handle.cpp',
  'lifetime.cpp',
  'memory.cpp',
  'module.cpp',
  'queries.cpp',
  'request.cpp',
  include_directories: internal_includes,
  dependencies: [nanobind, package_library, fmt, threads],
  link_args: '-Wl,--exclude-libs,ALL',
  gnu_symbol_visibility: 'inlineshidden',
  override_options: ['unity=on'],
  subdir: 'libcomm',
  install: true,
  install_tag: 'python-runtime',
)
custom_target(
  output: '_core.pyi',
  command: [package_python, files('dependencies/write_stubs.py'), core, '@OUTPUT@'],
  install: true,
  install_dir: package_folder,
  install_tag: 'python-runtime',
)

package_python.install_sources('_libcomm_autoload.py')
package_python.install_sources(
  'libcomm/_C.pyi',
  'libcomm/__init__.py',
  'libcomm/_communicator.py',
  'libcomm/_errors.py',
  'libcomm/_exit.py',
  'libcomm/_gloo.py',
  'libcomm/_groups.py',
  'libcomm/_meeting.py',
  'libcomm/_memory.py',
  'libcomm/_recovery.py',
  'libcomm/_reduction.py',
  'libcomm/_requests.py',
  'libcomm/_run.py',
  'libcomm/_settings.py',
  'libcomm/_torch.py',
  'libcomm/_types.py',
  'libcomm/py.typed',
  subdir: 'libcomm',
)
configure_file(
  input: 'libcomm/_build.py.in',
  output: '_build.py',
  configuration: {'VERSION': meson.project_version(), 'TORCH_VERSION': torch_version},
  install_dir: package_folder,
  install_tag: 'python-runtime',
)
