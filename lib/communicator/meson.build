library_sources += files(
  'batch.cpp',
  'communicator.cpp',
  'device_setup.cpp',
  'diagnosis.cpp',
  'engine.cpp',
  'open_receives.cpp',
  'segment_setup.cpp',
  'standstill.cpp',
  'streams.cpp',
  'waiting.cpp',
)
