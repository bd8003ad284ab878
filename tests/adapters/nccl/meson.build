# The tests hold the library to NVIDIA's own header, which needs the toolkit's.
if not with_cuda or not meson.get_compiler('c').has_header('nccl.h', dependencies: cuda_headers)
  test('nccl', find_program('sh'), args: ['-c', 'echo "this build has no CUDA Toolkit, or no nccl.h"; exit 77'])
  subdir_done()
endif

nccl_program = executable(
  'nccl_program',
  'memory.c',
  'program.c',
  'ranks.c',
  'recovery.c',
  c_args: '-D_GNU_SOURCE',
  link_with: libnccl,
  dependencies: [cuda_headers, threads, dependency('dl')],
  override_options: ['optimization=0'],
)
# With no GPU in sight, whatever the machine has.
no_gpu = {'CUDA_VISIBLE_DEVICES': ''}
test('nccl program on the host', nccl_program, args: 'host', env: no_gpu, suite: 'short', timeout: 300)
foreach transports : ['shm', 'tcp']
  test(
    'nccl program on the stand-in over ' + transports,
    nccl_program,
    args: 'device',
    env: standin_environment + {'COMM_TRANSPORTS': transports},
    depends: standin_cuda,
    suite: 'device',
    timeout: 300,
  )
endforeach
test(
  'nccl program on a full GPU',
  nccl_program,
  args: 'full',
  env: standin_environment + {'STANDIN_FAIL': 'cuMemAlloc'},
  depends: standin_cuda,
  suite: 'device',
  timeout: 300,
)
test(
  'nccl library',
  python,
  args: [files('library_test.py'), libnccl, toolkit / 'include/nccl.h', '/usr/include/nccl.h'],
  env: no_gpu,
  timeout: 300,
)
test(
  'nccl of the newest header',
  python,
  args: [files('newest_test.py'), libnccl, toolkit / 'include'],
  env: standin_environment,
  depends: standin_cuda,
  timeout: 300,
)
