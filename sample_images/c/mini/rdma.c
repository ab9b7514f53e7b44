/* Stands in for the parts of rdma-core, and for libfabric. A macro selects one. */

/* libibverbs exports this under IBVERBS_PRIVATE_NN, which ties a part to its own release. */
int ibv_cmd_query_device_any(void);
int efadv_query_device(void);
void *ibv_get_device_list(void);

#if defined(IBVERBS)
int ibv_cmd_query_device_any(void) { return 0; }
void *ibv_get_device_list(void) { return 0; }
void *ibv_open_device(void) { return 0; }
void *ibv_alloc_dmah(void) { return 0; }
#elif defined(EFA)
int efadv_query_device(void) { return ibv_cmd_query_device_any(); }
#elif defined(MLX5)
int mlx5dv_is_supported(void) { return ibv_cmd_query_device_any(); }
#elif defined(DEVINFO)
#include "start.h"
int main(void) { return ibv_get_device_list() || ibv_cmd_query_device_any(); }
#elif defined(FABRIC)
unsigned fi_version(void) { return 2 << 16 | 3; }
int fi_getinfo(void) { return ibv_get_device_list() || efadv_query_device(); }
#endif
