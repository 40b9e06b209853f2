"""The process around the kernels: the host, compilation, the disk cache, threads and memory."""
