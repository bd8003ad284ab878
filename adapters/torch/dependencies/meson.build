torch_python = import('python').find_installation(pure: false)
torch_facts = run_command(torch_python, files('find_torch.py'), check: true).stdout().split('\n')
torch_folder = torch_facts[0]
if torch_facts[1].version_compare('<2.12')
  error('libcomm needs torch 2.12 or later, and found ' + torch_facts[1])
endif
torch = declare_dependency(
  compile_args: ['-isystem' + torch_folder / 'include', '-isystem' + torch_folder / 'include/torch/csrc/api/include'],
  # With no run path: the package imports torch, which loads these from wherever it is installed then.
  link_args: ['-L' + torch_folder / 'lib', '-lc10', '-ltorch_cpu', '-ltorch_python'],
)

# A wheel must need no libfmt, so only fmt's headers are taken: the system's, or else those that come with PyTorch.
fmt_headers = dependency('fmt', include_type: 'system', required: false, allow_fallback: false)
if fmt_headers.found()
  fmt_headers = fmt_headers.partial_dependency(compile_args: true, includes: true)
else
  fmt_headers = declare_dependency(compile_args: ['-isystem' + torch_folder / 'include', '-DFMT_DEPRECATED_HEAVY_CORE'])
endif
fmt = declare_dependency(
  dependencies: fmt_headers,
  link_with: static_library('fmt_functions', 'fmt.cpp', dependencies: fmt_headers, cpp_args: '-w'),
)
