library_sources += files('callback_queue.cpp', 'request.cpp', 'signature.cpp', 'wait_detector.cpp')
