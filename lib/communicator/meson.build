library_sources += files(
  'batch.cpp',
  'communicator.cpp',
  'diagnosis.cpp',
  'engine.cpp',
  'open_receives.cpp',
  'segment_setup.cpp',
  'standstill.cpp',
  'waiting.cpp',
)
