! Each of 5 steps calls MPI through its three Fortran interfaces, with sizes that tell them apart.
subroutine with_header()
  implicit none
  include 'mpif.h'
  integer :: total(10), error
  total = 1
  call MPI_Allreduce(MPI_IN_PLACE, total, 10, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
  if (total(10) /= 2) error stop
end subroutine

subroutine with_module()
  use mpi
  implicit none
  double precision :: whole(40)
  integer :: error
  whole = 0
  call MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, whole, 20, MPI_DOUBLE_PRECISION, &
                     MPI_COMM_WORLD, error)
end subroutine

program traced_calls
  use mpi_f08
  implicit none
  real :: values(30)
  type(MPI_Comm) :: own
  integer :: step
  values = 0
  call MPI_Init()
  do step = 1, 5
    call with_header()
    call with_module()
    call MPI_Comm_dup(MPI_COMM_WORLD, own)
    call MPI_Bcast(values, 30, MPI_REAL, 0, own)
    call MPI_Barrier(own)
    call MPI_Comm_free(own)
  end do
  call MPI_Finalize()
end program
