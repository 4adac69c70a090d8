#define HR_CUSTOM_SHARE_POLICY
#include "cache/share/bodies.h"

HR_INLINE bool hr_share_policy_shares(hr_view view, uint64_t offset, uint64_t bytes,
                                      uint32_t references) {
    (void)view, (void)bytes;
    return offset / ROW_BYTES % 2 == 0 && references < 2;
}

DEFINE_KERNELS(policy)
