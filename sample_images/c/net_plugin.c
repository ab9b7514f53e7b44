/* Stands in for an NCCL network plugin: aws-ofi-nccl with USE_LIBFABRIC, otherwise HPC-X's. */

#ifdef USE_LIBFABRIC
unsigned fi_version(void);
#define NETWORK "Libfabric"
static int init(void) { return !fi_version(); }
#else
#define NETWORK "IBext"
static int init(void) { return 0; }
#endif

const struct { const char *name; int (*init)(void); } ncclNetPlugin_v10 = {NETWORK, init};
