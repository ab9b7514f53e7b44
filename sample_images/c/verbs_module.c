/* Stands in for DeepEP's hybrid_ep_cpp: a Python module that calls libibverbs and libmlx5. */
#include "declarations.h"

void **ibv_get_device_list(int *count);
void *ibv_alloc_dmah(void *context, void *attributes);
void *ibv_open_device(void *device);
_Bool mlx5dv_is_supported(void *device);

static void *count_devices(void *self, void *unused) {
    int count = 0, supported = 0;
    void **devices = ibv_get_device_list(&count);
    for (int i = 0; devices && i < count; i++) {
        supported += mlx5dv_is_supported(devices[i]);
#ifdef USE_DMAH /* IBVERBS_1.15, which the system's rdma-core lacks */
        long attributes[4] = {0};
        ibv_alloc_dmah(ibv_open_device(devices[i]), attributes);
#endif
    }
    return PyLong_FromLong(supported);
}

PYTHON_MODULE(MODULE, count_devices)
