project('fmt', 'cpp', version: '10.2.0')

# Static, so that an installed libcomm needs nothing beside it.
fmt_dep = declare_dependency(
  include_directories: 'include',
  link_with: static_library(
    'fmt',
    'src/format.cc',
    include_directories: 'include',
    gnu_symbol_visibility: 'hidden',
    override_options: ['werror=false'],
  ),
)
