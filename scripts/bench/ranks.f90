! The same writes as ranks.c.
program ranks_benchmark
  use hdf5
  implicit none
  include 'mpif.h'
  integer(hsize_t), parameter :: whole(2) = [32768, 256], chunk(2) = [32768, 8]
  real, allocatable :: values(:, :)
  integer(hid_t) :: access, transfer, creation, space, file, dataset
  integer(hsize_t) :: first, rows, step, row
  integer :: rank, ranks, status, input
  logical :: serial, lone
  character(16) :: how
  double precision :: start

  call MPI_Init(status)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, status)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, status)
  allocate (values(whole(1), whole(2)))
  open (newunit=input, file='input.bin', access='stream', action='read')
  read (input) values
  call get_command_argument(1, how)
  serial = how == 'serial'
  lone = serial .or. how == 'lone'
  rows = merge(whole(2), whole(2)/ranks, lone)
  first = merge(0_hsize_t, rank*rows, lone)
  step = merge(1_hsize_t, rows, how == 'rows')

  call h5open_f(status); call check()
  call h5pcreate_f(H5P_FILE_ACCESS_F, access, status); call check()
  call h5pcreate_f(H5P_DATASET_XFER_F, transfer, status); call check()
  call h5pcreate_f(H5P_DATASET_CREATE_F, creation, status); call check()
  call h5screate_simple_f(2, whole, space, status); call check()
  call h5pset_chunk_f(creation, 2, chunk, status); call check()
  call h5pset_shuffle_f(creation, status); call check()
  call h5pset_deflate_f(creation, 4, status); call check()
  if (.not. serial) then
    call h5pset_fapl_mpio_f(access, MPI_COMM_WORLD, MPI_INFO_NULL, status); call check()
    call h5pset_dxpl_mpio_f(transfer, H5FD_MPIO_COLLECTIVE_F, status); call check()
  end if
  call MPI_Barrier(MPI_COMM_WORLD, status)
  start = MPI_Wtime()
  if (.not. serial .or. rank == 0) then
    call h5fcreate_f('x.h5', H5F_ACC_TRUNC_F, file, status, access_prp=access); call check()
    call h5dcreate_f(file, 'x', H5T_NATIVE_REAL, space, dataset, status, creation); call check()
    do row = first, first + rows - 1, step
      call h5sselect_hyperslab_f(space, H5S_SELECT_SET_F, [0_hsize_t, row], [whole(1), step], status); call check()
      if (lone .and. rank > 0) call h5sselect_none_f(space, status)
      call h5dwrite_f(dataset, H5T_NATIVE_REAL, values, whole, status, space, space, transfer); call check()
    end do
    call h5dclose_f(dataset, status); call check()
    call h5fclose_f(file, status); call check()
  end if
  call MPI_Barrier(MPI_COMM_WORLD, status)
  if (rank == 0) print '(f12.6)', MPI_Wtime() - start
  call h5close_f(status)
  call MPI_Finalize(status)

contains

  subroutine check()
    if (status < 0) error stop 1
  end subroutine

end program
