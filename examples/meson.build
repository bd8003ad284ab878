executable('allreduce', 'allreduce.c', dependencies: libcomm_dep)
