library_sources += files('collective_proxy.cpp', 'device_plan.cpp', 'frames.cpp', 'kernel_stopper.cpp', 'launcher.cpp')
library_sources += files('message_router.cpp', 'program_writer.cpp', 'proxy.cpp', 'receive_proxy.cpp')
library_sources += files('send_proxy.cpp', 'status_page.cpp', 'stream_queue.cpp', 'tiers.cpp', 'work_queue.cpp')

# Only the compiler and the headers: libcuda is opened at run time, so that the library loads where there is none.
nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: get_option('cuda'))
with_cuda = nvcc.found()
if with_cuda
  fs = import('fs')
  toolkit = fs.parent(fs.parent(run_command('readlink', '-f', nvcc.full_path(), check: true).stdout().strip()))
  # Debian's toolkit is in /usr, whose headers must keep their place in the search order.
  cuda_headers = declare_dependency(compile_args: toolkit == '/usr' ? [] : ['-isystem', toolkit / 'include'])
  with_cuda = get_option('cuda').require(
    cpp.get_define('CUDA_VERSION', prefix: '#include <cuda.h>', dependencies: cuda_headers).to_int() >= 12000,
    error_message: 'buffers in GPU memory need the CUDA Toolkit 12 or later',
  ).allowed()
endif
if not with_cuda
  library_sources += files('without_cuda.cpp')
  subdir_done()
endif

# Other GPUs compile the PTX. Without contraction, products and sums round as the processor's do.
machine_code = ['compute_80']
foreach architecture : get_option('gpu_architectures')
  machine_code += 'sm_' + architecture
endforeach
kernel_image = custom_target(
  input: 'cuda/kernel.cu',
  output: 'kernel.fatbin',
  depfile: 'kernel.d',
  command: [
    [nvcc, '-std=c++20', '-fatbin', '-fmad=false', '-gencode', 'arch=compute_80,code=[@0@]'.format(','.join(machine_code))],
    ['-I', meson.project_source_root(), '-I', meson.project_source_root() / 'include'],
    ['-MD', '-MF', '@DEPFILE@', '-o', '@OUTPUT@', '@INPUT@'],
  ],
)
library_sources += custom_target(
  input: kernel_image,
  output: 'kernel_image.c',
  command: [
    find_program(toolkit / 'bin/bin2c', 'bin2c'),
    ['--const', '--type', 'longlong', '--name', 'comm_kernel_image', '@INPUT@'],
  ],
  capture: true,
)
library_sources += files('cuda/context.cpp', 'cuda/driver.cpp', 'cuda/launch.cpp', 'cuda/memory.cpp', 'cuda/workspace.cpp')
library_dependencies += cuda_headers
