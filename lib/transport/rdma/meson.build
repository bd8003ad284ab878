# Only the headers: libibverbs is opened at run time, so that the library loads where there is none.
ibverbs = dependency('libibverbs', version: '>=1.13', required: get_option('rdma'), include_type: 'system')
if ibverbs.found()
  library_sources += files(
    'async_events.cpp',
    'channel.cpp',
    'connection_setup.cpp',
    'device.cpp',
    'device_queues.cpp',
    'flush.cpp',
    'outbox.cpp',
    'pools.cpp',
    'port.cpp',
    'port_address.cpp',
    'port_choice.cpp',
    'port_tables.cpp',
    'queue_pair.cpp',
    'rdma.cpp',
    'receiver.cpp',
    'registration_cache.cpp',
    'sender.cpp',
    'verbs.cpp',
    'worker.cpp',
  )
  library_dependencies += ibverbs.partial_dependency(compile_args: true, includes: true)
  library_arguments += '-DCOMM_WITH_RDMA'
endif
