"""mpi4py. It is loaded once `mpi4py.MPI` has been imported."""
