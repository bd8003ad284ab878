library_sources += files(
  'boundary.cpp',
  'call_builder.cpp',
  'calls.cpp',
  'device.cpp',
  'fork.cpp',
  'group.cpp',
  'init.cpp',
  'memory.cpp',
  'persistent.cpp',
  'queries.cpp',
  'request.cpp',
)
