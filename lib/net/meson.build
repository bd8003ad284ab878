library_sources += files('address.cpp', 'interfaces.cpp', 'poller.cpp', 'socket.cpp')
library_sources += files('acceptor.cpp', 'connection.cpp', 'connector.cpp', 'dialer.cpp')
