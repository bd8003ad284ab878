# `tools/dev test fuzz` builds these with clang. To keep that build short they take only the sources that they need,
# joined into a few files.
fuzzing = '-fsanitize=fuzzer-no-link' in get_option('cpp_args')
fuzzed = static_library(
  'fuzzed',
  'entry.cpp',
  'idle_transport.cpp',
  '../../bootstrap/environment.cpp',
  '../../bootstrap/launcher.cpp',
  '../../bootstrap/messages.cpp',
  '../../bootstrap/registry.cpp',
  '../../lib/base/bytes.cpp',
  '../../lib/base/descriptor.cpp',
  '../../lib/base/error.cpp',
  '../../lib/base/log.cpp',
  '../../lib/base/parse.cpp',
  '../../lib/base/settings.cpp',
  '../../lib/base/system.cpp',
  '../../lib/base/waker.cpp',
  '../../lib/job/peer_table.cpp',
  '../../lib/control/shrink_agreement.cpp',
  '../../lib/control/confirmation_tree.cpp',
  '../../lib/control/hang_detector.cpp',
  '../../lib/job/job.cpp',
  '../../lib/job/connection_manager.cpp',
  '../../lib/job/control_channel.cpp',
  '../../lib/job/control_mesh.cpp',
  '../../lib/job/control_message.cpp',
  '../../lib/job/link_attempt.cpp',
  '../../lib/trace/flight_recorder.cpp',
  '../../lib/call/signature.cpp',
  '../../lib/memory/mapping.cpp',
  '../../lib/net/acceptor.cpp',
  '../../lib/net/address.cpp',
  '../../lib/net/connection.cpp',
  '../../lib/net/connector.cpp',
  '../../lib/net/dialer.cpp',
  '../../lib/net/interfaces.cpp',
  '../../lib/net/poller.cpp',
  '../../lib/net/socket.cpp',
  '../../lib/transport/link.cpp',
  '../../lib/transport/replay_buffer.cpp',
  '../../lib/transport/resumable_link.cpp',
  include_directories: internal_includes,
  dependencies: fmt,
  override_options: fuzzing ? ['unity=on', 'unity_size=16'] : [],
  build_by_default: false,
)

foreach name : ['handshake', 'control', 'settings']
  fuzzer = executable(
    name + '_fuzz',
    name + '_fuzz.cpp',
    include_directories: internal_includes,
    dependencies: [fmt, threads],
    link_whole: fuzzed,
    link_args: '-fsanitize=fuzzer',
    build_by_default: false,
  )
  if fuzzing
    test(
      'fuzz ' + name,
      fuzzer,
      args: ['-seed=1', '-runs=8000', '-max_len=2048', '-len_control=0', '-use_value_profile=1'],
      suite: 'fuzz',
      timeout: 300,
    )
  endif
endforeach
