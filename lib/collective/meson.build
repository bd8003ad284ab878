library_sources += files(
  'collective_queue.cpp',
  'execution_plan.cpp',
  'executor.cpp',
  'input_copy.cpp',
  'plan_cache.cpp',
  'segment_executor.cpp',
)
