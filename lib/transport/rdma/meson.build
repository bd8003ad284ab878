# Only the headers: libibverbs is opened at run time, so that the library loads where there is none.
ibverbs = dependency('libibverbs', version: '>=1.13', required: get_option('rdma'), include_type: 'system')
if ibverbs.found()
  library_sources += files(
    'device.cpp',
    'flush.cpp',
    'link.cpp',
    'port.cpp',
    'port_address.cpp',
    'port_choice.cpp',
    'port_tables.cpp',
    'queue_pair.cpp',
    'rails.cpp',
    'rdma.cpp',
    'receiver.cpp',
    'registration_cache.cpp',
    'sender.cpp',
    'verbs.cpp',
  )
  library_dependencies += ibverbs.partial_dependency(compile_args: true, includes: true)
  library_arguments += '-DCOMM_WITH_RDMA'
endif
