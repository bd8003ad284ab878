library_sources += files('match_queue.cpp', 'p2p_engine.cpp')
