# PyTorch's wheel calls the runtime of CUDA 13, whose structures differ from those of 12.
if with_cuda and cpp.get_define('CUDA_VERSION', prefix: '#include <cuda.h>', dependencies: cuda_headers).to_int() >= 13000
  standin_cudart = shared_library(
    'standin_cudart',
    'runtime.cpp',
    link_with: standin_cuda,
    dependencies: [cuda_headers, dependency('dl')],
    override_options: ['optimization=0'],
  )
  alias_target('torch_standins', standin_cudart, libcomm)
endif
