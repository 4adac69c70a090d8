#include "base/trace.h"

#ifdef HR_WITH_NVTX
#include <nvtx3/nvToolsExt.h>
#else
#define nvtxRangePushA(name) ((void)(name))
#define nvtxRangePop() ((void)0)
#endif

void hr_trace_begin(const char *name) {
    nvtxRangePushA(name);
}

void hr_trace_end(void) {
    nvtxRangePop();
}
