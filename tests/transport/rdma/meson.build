if not ibverbs.found()
  subdir_done()
endif

test(
  'rdma protocol',
  executable('rdma_protocol_test', 'protocol_test.cpp', dependencies: [doctest_main, internals_dep], override_options: ['optimization=0']),
)

rdma_link_test = executable('rdma_link_test', 'link_test.cpp', dependencies: [doctest_main, internals_dep], override_options: ['optimization=1'])
test('rdma link', find_program('../../softroce/run'), args: [rdma_link_test], suite: 'softroce', is_parallel: false, timeout: 600)
