reference_dep = declare_dependency(
  link_with: static_library(
    'reference',
    'arithmetic.cpp',
    include_directories: internal_includes,
    dependencies: fmt,
    override_options: ['optimization=2'],
  ),
  include_directories: internal_includes,
  dependencies: fmt,
)
