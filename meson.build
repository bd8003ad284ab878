project(
  'libcomm',
  'c',
  'cpp',
  version: '0.1.0',
  meson_version: '>=1.0.0',
  default_options: ['cpp_std=c++20', 'c_std=c11', 'warning_level=2', 'buildtype=release'],
)

cpp = meson.get_compiler('cpp')
add_project_arguments(cpp.get_supported_arguments('-Wshadow', '-Wconversion', '-ffp-contract=off'), language: 'cpp')

public_includes = include_directories('include')
internal_includes = include_directories('.', 'include')
threads = dependency('threads')
fmt = dependency('fmt', include_type: 'system')

# Each folder adds to these.
library_sources = []
library_dependencies = [fmt, threads, dependency('dl')]
library_arguments = []
library_parts = []

subdir('collectives')
subdir('bootstrap')
subdir('lib')
if get_option('tools')
  subdir('tools')
endif
if get_option('tests')
  subdir('tests')
endif
