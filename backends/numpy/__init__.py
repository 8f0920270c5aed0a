"""The numpy back end: what makes a hot plan faster than its kernels called one by one."""
