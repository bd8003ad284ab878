library_sources += files(
  'client.cpp',
  'distributor.cpp',
  'environment.cpp',
  'launcher.cpp',
  'messages.cpp',
  'registry.cpp',
  'relay.cpp',
  'root_finder.cpp',
  'server.cpp',
  'unique_id.cpp',
)
