if not ibverbs.found()
  subdir_done()
endif

rdma_tests = {}
foreach name, uses : {
  'port': [doctest_main, internals_dep],
  'link': [doctest_main, internals_dep],
  'job': [harness_dep],
}
  rdma_tests += {
    name: executable(f'rdma_@name@_test', f'@name@_test.cpp', dependencies: uses, override_options: ['optimization=1']),
  }
endforeach
rdma_discovery_test = executable(
  'rdma_discovery_test',
  'discovery_test.cpp',
  cpp_args: hwloc.found() ? ['-DLAYOUT_FILE="@0@"'.format(meson.project_source_root() / 'tests/topology/two_sockets.xml')] : [],
  dependencies: [doctest_main, internals_dep],
  export_dynamic: true,
  override_options: ['optimization=0'],
)

test('rdma ports', rdma_tests['port'], suite: 'short')

# Each of these boots a guest, which takes every core.
short = ['env', 'CONFORMANCE_LENGTH=short']
foreach name, command : {
  'discovery': [rdma_discovery_test],
  'link': [rdma_tests['link']],
  'jobs': [rdma_tests['job']],
  'conformance': short + ['CONFORMANCE_TRANSPORT=rdma', 'CONFORMANCE_RANKS=2', conformance],
  'conformance on three ranks': short + [
    'CONFORMANCE_TRANSPORT=rdma',
    'CONFORMANCE_RANKS=3',
    conformance,
    '--test-case=*every root*,*random sequences*',
  ],
  'conformance with shm': short + [
    'CONFORMANCE_TRANSPORT=shm+rdma',
    'CONFORMANCE_RANKS=4',
    conformance,
    '--test-case-exclude=*boundary*,*forced*',
  ],
}
  test('rdma ' + name, find_program('../../softroce/run'), args: command, suite: 'softroce', is_parallel: false, timeout: 1260)
endforeach
