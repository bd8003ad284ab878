/* The program's buffers: from malloc, or after use_device() from the CUDA driver. They last until it exits. */
#pragma once

#include <nccl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define EXPECT(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
_Noreturn void fail(const char* file, int line, const char* condition);

void use_device(void);
cudaStream_t stream(void); /* null without a device */
void* upload(const void* values, size_t bytes);
/* Both come after the work on the stream. */
void overwrite(void* buffer, const void* values, size_t bytes);
void download(void* values, const void* buffer, size_t bytes);

/* The stream's work between the first two becomes a CUDA graph, which lasts until the program exits. */
void begin_capture(void);
cudaGraphExec_t end_capture(void);
void replay(cudaGraphExec_t graph);
