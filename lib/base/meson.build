library_sources += files(
  'bytes.cpp',
  'descriptor.cpp',
  'error.cpp',
  'log.cpp',
  'parse.cpp',
  'settings.cpp',
  'system.cpp',
)
