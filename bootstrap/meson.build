library_sources += files(
  'environment.cpp',
  'guest.cpp',
  'host.cpp',
  'launcher.cpp',
  'line.cpp',
  'messages.cpp',
  'reception.cpp',
  'roll.cpp',
  'search.cpp',
  'unique_id.cpp',
)
