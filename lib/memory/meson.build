library_sources += files('mapping.cpp', 'pool.cpp', 'region.cpp', 'streaming.cpp')
