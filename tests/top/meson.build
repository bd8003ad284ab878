if not get_option('tools')
  subdir_done()
endif

steps = executable('steps', 'steps.c', dependencies: libcomm_dep)
foreach part : ['Hosts', 'Origins', 'Innocent', 'Absent', 'Formats', 'Strangers', 'Terminal']
  test(
    'comm-top ' + part.to_lower(),
    python,
    args: [files('top_test.py'), part],
    env: {'TOP': comm_top.full_path(), 'STEPS': steps.full_path(), 'FAULTY': faulty_plugin.full_path()},
    depends: [comm_top, steps, faulty_plugin],
    timeout: 300,
  )
endforeach

if ibverbs.found()
  test(
    'comm-top on rdma',
    find_program('../softroce/run'),
    args: [files('../softroce/fabric'), '4', '0', files('rails_test.sh'), comm_top, steps],
    suite: 'softroce',
    is_parallel: false,
    timeout: 1260,
  )
endif
