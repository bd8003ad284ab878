torch_python.extension_module(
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
  dependencies: [torch, torch_python.dependency(include_type: 'system'), threads],
  link_with: internals,
  link_args: '-Wl,--exclude-libs,ALL',
  gnu_symbol_visibility: 'inlineshidden',
  # One translation unit, since nearly all of the time goes to PyTorch's headers.
  override_options: ['unity=on', 'unity_size=16', 'optimization=1'],
  subdir: 'libcomm',
  install: true,
  install_tag: 'python-runtime',
)

torch_python.install_sources(
  'libcomm/_C.pyi',
  'libcomm/__init__.py',
  'libcomm/_exit.py',
  'libcomm/_groups.py',
  'libcomm/_meeting.py',
  'libcomm/py.typed',
  subdir: 'libcomm',
)
configure_file(
  input: 'libcomm/_build.py.in',
  output: '_build.py',
  configuration: {'VERSION': meson.project_version(), 'TORCH_VERSION': torch_facts[1]},
  install_dir: torch_python.get_install_dir() / 'libcomm',
  install_tag: 'python-runtime',
)
