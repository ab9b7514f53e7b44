"""Job logs, written for these tests in the words of the programs that print them."""

NCCL = "{host}:{pid}:{pid} [{rank}] NCCL INFO"
VERSION_ERROR = (
    "/opt/rdma-core/build/lib/libibverbs.so.1: version `IBVERBS_PRIVATE_34' not found"
    " (required by /usr/lib/x86_64-linux-gnu/libefa.so.1)"
)
FRAME = "[{host}:{pid}] [ 4]"
SEGFAULT = "[{host}:{pid}:0:{pid}] Caught signal 11 (Segmentation fault: address not mapped to object)"

PLUGIN = [
    f"{NCCL} NCCL_NET_PLUGIN set by environment to ofi",
    f"{NCCL} NET/Plugin: libnccl-net-ofi.so: {VERSION_ERROR}",
    f"{NCCL} NET/Plugin: Could not find: ofi.",
    f"{NCCL} Using network Socket",
]
IMPORT = [
    "Traceback (most recent call last):",
    '  File "/work/train.py", line 3, in <module>',
    "ImportError: /opt/venv/flash.so: undefined symbol: _ZN3c104cuda9SetDeviceEi",
    "torch.distributed.elastic.multiprocessing.errors.ChildFailedError:",
]
LINK_LOCAL = [
    "[{host}:{pid}] PMIX ERROR: ERROR in file gds_ds12_lock_pthread.c at line 168",
    "[1746.1] [{host}:{pid}:0] sock.c:325  UCX  ERROR connect(fd=9{rank}, dest_addr=169.254.3.1:4{pid})"
    " failed: Connection refused",
    SEGFAULT,
    " 9  /opt/hpcx/ompi/lib/libmpi.so.40(MPI_Init+0x72) [0x7f00aa]",
]
MPI_GROUP = [
    SEGFAULT,
    f"{FRAME} /opt/hpcx/ompi/lib/libmpi.so.40(ompi_comm_create+0x1f4)[0x7f10]",
    f"{FRAME} /opt/torch/lib/libtorch_cpu.so(_ZN4c10d15ProcessGroupMPI21createProcessGroupMPIE+0x2d)[0x7f20]",
    "torch.distributed.elastic.multiprocessing.errors.ChildFailedError:",
]
INVALID_USAGE = [
    '  File "/opt/venv/vllm/distributed/pynccl.py", line 99, in __init__',
    "    self.comm = self.nccl.ncclCommInitRank(",
    "RuntimeError: NCCL error: invalid usage (run with NCCL_DEBUG=WARN for details)",
]
STORE_ERROR = (
    "[W101 10:00:00.1 TCPStore.cpp:125] [c10d] recvValue failed on SocketImpl(fd={pid}): Broken pipe"
)
OUT_OF_MEMORY = [
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU {rank} has 12 MiB free.",
    *[STORE_ERROR] * 60,
    "The node '{host}_{pid}_0' has failed to send a keep-alive heartbeat: RendezvousConnectionError.",
]
HEALTHY = [
    "+ torchrun --nnodes 2 serve_vllm.py",
    f"{NCCL} NET/Plugin: Could not find: libnccl-net.so. Using internal network plugin.",
    f"{NCCL} NET/Plugin: Could not find: none libnccl-net-none.so.",
    f"{NCCL} NET/Plugin : Plugin load (libnccl-net.so) returned 2 : libnccl-net.so: cannot open shared"
    " object file: No such file or directory",
    f"{NCCL} TUNER/Plugin: Plugin load returned 2 : libnccl-tuner.so: cannot open shared object file",
    f"{NCCL} NET/Plugin: Failed to find ncclCollNetPlugin_v8 symbol.",
    f"{NCCL} dlvsym failed on mlx5dv_reg_dmabuf_mr - /lib/libmlx5.so: undefined symbol: mlx5dv_reg_dmabuf_mr,"
    " version MLX5_1.25 version MLX5_1.25",
    f"{NCCL} NET/IB : Using [0]mlx5_0:1/IB [RO]; OOB eth1:169.254.0.7<0>",
    "W dso_loader.cc:64] Could not load dynamic library 'libnvinfer.so.7'; dlerror: libnvinfer.so.7: cannot"
    " open shared object file: No such file or directory",
    "libibverbs: Warning: couldn't load driver 'libhns-rdmav34.so': libhns-rdmav34.so: cannot open shared"
    " object file: No such file or directory",
    "bash: /opt/conda/lib/libtinfo.so.6: no version information available (required by bash)",
    "app: /lib/liba.so: weak version `A_2' not found (required by app)",
    "ld.lld: error: undefined symbol: probe_for_configure",
    "dataset version 'v2' not found, using v1",
    "cat: /etc/motd: no such file or directory",
    "[I TCPStore.cpp:312] [c10d - debug] The server has started on port = 29500.",
    f"{NCCL} Using network IB",
]

PREFIXES = {
    "plain": "{text}",
    "srun": "{rank:3}: {text}",
    "torchrun": "[default{rank}]:[rank{rank}]: {text}",
    "mpirun": "[1,{rank}]<stderr>:{text}",
    "ray": "\x1b[36m(Worker pid={pid})\x1b[0m {text}\x1b[32m [repeated 7x across cluster]\x1b[0m",
    "kubernetes": "[pod/{host}/main] 2026-03-01T10:00:0{rank}.123456789Z stderr F {text}",
    "progress bar": " 10%|\u2588    | 1/10\r 20%|\u2588\u2588   | 2/10\r\x1b[K{text}",
}


def job(lines, prefix="plain", ending="\n", ranks=4):
    """Every rank prints every line, interleaved, after one line of its own."""
    out = []
    for line in ["step 1 loss 2.5", *lines]:
        for rank in range(ranks):
            names = {"host": f"gpu-{prefix[:3]}-{rank // 2}", "pid": 1200 + rank, "rank": rank}
            out.append(PREFIXES[prefix].format(text=line.format(**names), **names) + ending)
    return "".join(out).encode()
