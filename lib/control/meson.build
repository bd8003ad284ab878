library_sources += files(
  'control.cpp',
  'failure_checks.cpp',
  'hang_detector.cpp',
  'shrink_agreement.cpp',
  'watchdog.cpp',
)
