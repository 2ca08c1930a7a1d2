// The kernels of the Haar detector, as one module. docs/internals/gpu.md shows how a pass runs them.

#include "cascade.h"
#include "integrals.h"
