library_sources += files(
  'admission.cpp',
  'client.cpp',
  'job_file.cpp',
  'leader_watch.cpp',
  'listener.cpp',
  'membership.cpp',
  'messages.cpp',
)
