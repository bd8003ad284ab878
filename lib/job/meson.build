library_sources += files(
  'agenda.cpp',
  'connection_manager.cpp',
  'control_channel.cpp',
  'control_mesh.cpp',
  'control_message.cpp',
  'crowding.cpp',
  'job.cpp',
  'link_attempt.cpp',
  'peer_table.cpp',
  'tombstones.cpp',
)
