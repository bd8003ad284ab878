library_sources += files('listening.cpp', 'match_queue.cpp', 'p2p_engine.cpp')
