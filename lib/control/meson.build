library_sources += files('control.cpp', 'hang_detector.cpp', 'shrink_agreement.cpp')
