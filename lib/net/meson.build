library_sources += files(
  'acceptor.cpp',
  'address.cpp',
  'connection.cpp',
  'connector.cpp',
  'dialer.cpp',
  'interfaces.cpp',
  'poller.cpp',
  'socket.cpp',
)
