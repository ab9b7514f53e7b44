/* Stands in for torch: a Python module that links NCCL. init() names the network it got. */
#include "declarations.h"

const char *ncclNetInit(void);

static void *init(void *self, void *unused) { return PyUnicode_FromString(ncclNetInit()); }

PYTHON_MODULE(nccl_binding, init)
