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
