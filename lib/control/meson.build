library_sources += files(
  'confirmation_tree.cpp',
  'control.cpp',
  'deadlock_detector.cpp',
  'failure_checks.cpp',
  'hang_detector.cpp',
  'shrink_agreement.cpp',
  'status.cpp',
  'subset_barrier.cpp',
  'watchdog.cpp',
)
