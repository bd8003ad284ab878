library_sources += files(
  'bytes.cpp',
  'descriptor.cpp',
  'error.cpp',
  'fork_guard.cpp',
  'ignored_settings.cpp',
  'log.cpp',
  'parse.cpp',
  'pci.cpp',
  'settings.cpp',
  'system.cpp',
  'waker.cpp',
)
