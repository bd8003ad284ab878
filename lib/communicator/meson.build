library_sources += files('batch.cpp', 'communicator.cpp', 'diagnosis.cpp', 'engine.cpp', 'waiting.cpp')
