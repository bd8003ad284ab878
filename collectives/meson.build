library_sources += files('direct.cpp', 'dissemination.cpp', 'planner.cpp', 'topology.cpp')
