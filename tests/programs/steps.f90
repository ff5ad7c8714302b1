! A simulation that computes for a given time and writes a field, for each of a number of steps.
! Arguments: steps, and seconds of computing in each. Prints the seconds spent inside HDF5.
program steps
  use hdf5
  use iso_fortran_env, only: int64, real64
  implicit none
  integer(hsize_t), parameter :: n = 512, frame(3) = [n, n, 1_hsize_t]
  integer(hid_t) :: file, space, memory, creation, dataset
  integer :: count, step, status, x, y
  real :: field(n, n), noise(n, n)
  real(real64) :: pause, inside, start
  character(32) :: argument

  call get_command_argument(1, argument)
  read (argument, *) count
  call get_command_argument(2, argument)
  read (argument, *) pause
  call random_init(.true., .true.)
  call random_number(noise)

  start = now()
  call h5open_f(status); call check()
  call h5fcreate_f('x.h5', H5F_ACC_TRUNC_F, file, status); call check()
  call h5screate_simple_f(3, [n, n, int(count, hsize_t)], space, status); call check()
  call h5screate_simple_f(3, frame, memory, status); call check()
  call h5pcreate_f(H5P_DATASET_CREATE_F, creation, status); call check()
  call h5pset_chunk_f(creation, 3, frame, status); call check()
  call h5pset_shuffle_f(creation, status); call check()
  call h5pset_deflate_f(creation, 4, status); call check()
  call h5dcreate_f(file, 'x', H5T_NATIVE_REAL, space, dataset, status, creation); call check()
  inside = now() - start

  do step = 0, count - 1
    start = now()
    do concurrent (x=1:n, y=1:n)
      field(x, y) = 280 + 20*sin((x + step)/80.)*cos(y/60.) + noise(x, y)/5
    end do
    do while (now() - start < pause)
    end do
    start = now()
    call h5sselect_hyperslab_f(space, H5S_SELECT_SET_F, int([0, 0, step], hsize_t), frame, status); call check()
    call h5dwrite_f(dataset, H5T_NATIVE_REAL, field, frame, status, memory, space); call check()
    inside = inside + now() - start
  end do

  start = now()
  call h5dclose_f(dataset, status); call check()
  call h5fclose_f(file, status); call check()
  call h5close_f(status); call check()
  print *, inside + now() - start

contains

  subroutine check()
    if (status < 0) error stop 'an HDF5 call failed'
  end subroutine

  real(real64) function now()
    integer(int64) :: ticks, rate
    call system_clock(ticks, rate)
    now = real(ticks, real64)/rate
  end function
end program
