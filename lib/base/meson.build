library_sources += files(
  'bytes.cpp',
  'descriptor.cpp',
  'error.cpp',
  'ignored_settings.cpp',
  'log.cpp',
  'parse.cpp',
  'pci.cpp',
  'settings.cpp',
  'system.cpp',
  'waker.cpp',
)
