library_sources += files(
  'link.cpp',
  'open.cpp',
  'plugin/plugin.cpp',
  'shm/link.cpp',
  'shm/local_socket.cpp',
  'shm/shm.cpp',
  'shm/side_channel.cpp',
  'stream_link.cpp',
  'tcp/tcp.cpp',
)
subdir('rdma')
