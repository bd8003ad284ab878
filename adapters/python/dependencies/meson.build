package_python = import('python').find_installation(pure: false)
package_folder = package_python.get_install_dir() / 'libcomm'

torch_version = ''
if get_option('torch')
  torch_facts = run_command(package_python, files('find_torch.py'), check: false)
  if torch_facts.returncode() != 0
    error(torch_facts.stderr())
  endif
  torch_folder = torch_facts.stdout().split('\n')[0]
  torch_version = torch_facts.stdout().split('\n')[1]
  torch = declare_dependency(
    compile_args: ['-isystem' + torch_folder / 'include', '-isystem' + torch_folder / 'include/torch/csrc/api/include'],
    # With no run path: torch is imported first, and loads these from wherever it is installed then.
    link_args: ['-L' + torch_folder / 'lib', '-lc10', '-ltorch_cpu', '-ltorch_python'],
  )
endif

# A wheel must need no libfmt, so only fmt's headers are taken: the system's, else PyTorch's, else the subproject's.
fmt_headers = dependency('fmt', include_type: 'system', required: not get_option('torch'))
if fmt_headers.found()
  fmt_headers = fmt_headers.partial_dependency(compile_args: true, includes: true)
else
  fmt_headers = declare_dependency(compile_args: ['-isystem' + torch_folder / 'include', '-DFMT_DEPRECATED_HEAVY_CORE'])
endif
fmt = declare_dependency(
  dependencies: fmt_headers,
  link_with: static_library('fmt_functions', 'fmt.cpp', dependencies: fmt_headers, cpp_args: '-w'),
)

nanobind_folder = run_command(
  package_python,
  ['-c', 'import nanobind; print(nanobind.__path__[0])'],
  check: true,
).stdout().strip()
nanobind_headers = declare_dependency(
  # A domain of its own keeps its settings and types from other packages that use nanobind.
  compile_args: ['-isystem' + nanobind_folder / 'include', '-DNB_DOMAIN=libcomm'],
  dependencies: package_python.dependency(include_type: 'system'),
)
nanobind = declare_dependency(
  dependencies: nanobind_headers,
  link_with: static_library(
    'nanobind',
    'nanobind.cpp',
    cpp_args: ['-w', '-fno-strict-aliasing', '-isystem' + nanobind_folder, '-isystem' + nanobind_folder / 'ext/robin_map/include'],
    dependencies: nanobind_headers,
    gnu_symbol_visibility: 'inlineshidden',
  ),
)
