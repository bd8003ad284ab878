library_sources += files('flight_recorder.cpp', 'timeline.cpp', 'trace_file.cpp', 'wait_ledger.cpp', 'wait_meter.cpp')
