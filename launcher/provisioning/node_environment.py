"""This module gives the environment that a node needs before it imports torch and gRPC."""

import os

from dsbo_node.config.run import Run

# gRPC's own resolver knows only DNS and /etc/hosts, and so no such name as pi.local.
RESOLVER = "native"
# gRPC's own log would get a line for each failed TLS handshake, without limit, and it goes straight
# to the terminal. Every error that matters also arrives as a call's status.
GRPC_VERBOSITY = "NONE"


def node_environment(run: Run) -> dict[str, str]:
    """Return the variables to set for a node's process. The user's own gRPC settings are kept."""
    return {
        # Each process would take all cores, and the count of threads changes a sum's bits.
        "OMP_NUM_THREADS": str(run.threads),
        "MKL_NUM_THREADS": str(run.threads),
        "VECLIB_MAXIMUM_THREADS": str(run.threads),  # This is for Apple's BLAS.
        "OPENBLAS_NUM_THREADS": "1",
        # Left alone, glibc keeps blocks of up to 32 MB on its heap, and the holes between a wide
        # model's copies then add a sixth to a node's memory.
        "MALLOC_MMAP_THRESHOLD_": str(8 * 10**6),
        "MALLOC_TRIM_THRESHOLD_": str(64 * 10**6),
        "GRPC_VERBOSITY": os.environ.get("GRPC_VERBOSITY", GRPC_VERBOSITY),
        "GRPC_DNS_RESOLVER": os.environ.get("GRPC_DNS_RESOLVER", RESOLVER),
        "GRPC_ENABLE_FORK_SUPPORT": "0",  # Nodes are forked before gRPC starts.
    }
