/* Named ranges for Nsight Systems, where the library is built with CUDA. They nest in a thread. */
#ifndef HEADRACE_BASE_TRACE_H
#define HEADRACE_BASE_TRACE_H

void hr_trace_begin(const char *name);
void hr_trace_end(void);

#endif
