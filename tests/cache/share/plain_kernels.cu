#include "cache/share/bodies.h"

DEFINE_KERNELS(plain)
