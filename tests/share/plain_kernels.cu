#include "share/bodies.h"

DEFINE_KERNELS(plain)
