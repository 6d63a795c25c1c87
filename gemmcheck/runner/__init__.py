"""Share one machine among the processes that call kernels. Nothing here loads torch."""
