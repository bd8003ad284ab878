library_sources += files('callback_queue.cpp', 'reduction_scope.cpp', 'request.cpp', 'signature.cpp', 'wait_detector.cpp')
