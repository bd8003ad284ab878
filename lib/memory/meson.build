library_sources += files('arenas.cpp', 'mapping.cpp', 'pool.cpp', 'region.cpp', 'streaming.cpp')
