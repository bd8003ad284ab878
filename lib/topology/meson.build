library_sources += files('domains.cpp', 'host_layout.cpp', 'topology.cpp')

# Only the headers: hwloc is opened at run time, so that the library loads where there is none.
hwloc = dependency('hwloc', version: ['>=2.1', '<3'], required: get_option('hwloc'), include_type: 'system')
if hwloc.found()
  library_sources += files('hwloc.cpp')
  library_dependencies += hwloc.partial_dependency(compile_args: true, includes: true)
else
  library_sources += files('without_hwloc.cpp')
endif
