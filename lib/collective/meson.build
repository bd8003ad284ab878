library_sources += files('collective_queue.cpp', 'executor.cpp', 'input_copy.cpp', 'short_path.cpp', 'slicing.cpp')
