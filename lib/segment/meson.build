library_sources += files('file.cpp', 'inbox.cpp', 'peer_memory.cpp', 'ring.cpp', 'segment.cpp')
