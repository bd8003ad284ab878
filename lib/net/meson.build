library_sources += files('address.cpp', 'interfaces.cpp', 'poller.cpp', 'socket.cpp')
