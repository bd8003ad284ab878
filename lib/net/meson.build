library_sources += files('address.cpp', 'address_list.cpp', 'interfaces.cpp', 'local_socket.cpp', 'poller.cpp', 'socket.cpp')
library_sources += files('acceptor.cpp', 'connection.cpp', 'connector.cpp', 'dialer.cpp')
