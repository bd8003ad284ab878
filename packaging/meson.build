# What other projects need to build against libcomm. Every path is relative, so the installed tree can be moved.
install_subdir('../include/comm', install_dir: get_option('includedir'))

prefix = get_option('prefix')
library_folder = prefix / get_option('libdir')
nccl_tests_folder = get_option('libexecdir') / 'libcomm' / 'nccl-tests'
python = find_program('python3')
relative_paths = run_command(
  python,
  '-c',
  'import os, sys; print(*(os.path.relpath(*pair) for pair in zip(sys.argv[1::2], sys.argv[2::2])), sep="\\n")',
  [prefix / get_option('includedir'), library_folder],
  [library_folder, prefix / get_option('bindir')],
  [prefix / get_option('bindir'), prefix / nccl_tests_folder],
  check: true,
).stdout().split('\n')
library_to_headers = relative_paths[0]
tools_rpath = '$ORIGIN' / relative_paths[1]
nccl_tests_to_tools = relative_paths[2]

package_facts = {'VERSION': meson.project_version(), 'LIBRARY_TO_HEADERS': library_to_headers}
configure_file(
  input: 'libcomm.pc.in',
  output: 'libcomm.pc',
  configuration: package_facts,
  install_dir: get_option('libdir') / 'pkgconfig',
)
foreach file : ['libcomm-config.cmake', 'libcomm-config-version.cmake']
  configure_file(
    input: file + '.in',
    output: file,
    configuration: package_facts,
    format: 'cmake@',
    install_dir: get_option('libdir') / 'cmake/libcomm',
  )
endforeach

# For a project that has libcomm among its subprojects.
meson.override_dependency('libcomm', libcomm_dep)
