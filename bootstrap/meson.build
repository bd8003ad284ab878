library_sources += files(
  'client.cpp',
  'environment.cpp',
  'launcher.cpp',
  'messages.cpp',
  'registry.cpp',
  'root_finder.cpp',
  'server.cpp',
  'unique_id.cpp',
)
