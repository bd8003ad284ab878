executable('allreduce', 'allreduce.c', dependencies: libcomm_dep)
executable('statistics', 'statistics.cpp', dependencies: libcomm_dep)
survive = executable('survive', 'survive.c', dependencies: libcomm_dep)
replace = executable('replace', 'replace.c', dependencies: libcomm_dep)
