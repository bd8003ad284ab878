package_python.extension_module(
  '_C',
  'backend.cpp',
  'collectives.cpp',
  'device_work.cpp',
  'group.cpp',
  'host_work.cpp',
  'identity.cpp',
  'module.cpp',
  'operation.cpp',
  include_directories: internal_includes,
  dependencies: [torch, package_python.dependency(include_type: 'system'), package_library, threads],
  gnu_symbol_visibility: 'inlineshidden',
  # One translation unit, since nearly all of the time goes to PyTorch's headers.
  override_options: ['unity=on', 'unity_size=16', 'optimization=1'],
  subdir: 'libcomm',
  install: true,
  install_tag: 'python-runtime',
)
