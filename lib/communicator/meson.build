library_sources += files('communicator.cpp', 'diagnosis.cpp', 'engine.cpp', 'waiting.cpp')
