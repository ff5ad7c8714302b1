! An ordinary program, which knows nothing of h5jet: it stores a compressed field at each time step.
!
!     h5fc -shlib examples/simulation.f90 -o simulation && h5jet run --report -- ./simulation
program simulation
  use hdf5
  implicit none
  integer(hsize_t), parameter :: n = 512, steps = 20, slice(3) = [n, n, 1_hsize_t]
  integer(hsize_t) :: step
  integer(hid_t) :: file, whole, one, options, temperature
  integer :: error
  real :: field(n, n)

  call h5open_f(error)
  call h5pcreate_f(H5P_DATASET_CREATE_F, options, error)
  call h5pset_chunk_f(options, 3, slice, error)
  call h5pset_shuffle_f(options, error)
  call h5pset_deflate_f(options, 4, error)
  call h5screate_simple_f(3, [n, n, steps], whole, error)
  call h5screate_simple_f(3, slice, one, error)
  call h5fcreate_f('simulation.h5', H5F_ACC_TRUNC_F, file, error)
  call h5dcreate_f(file, 'temperature', H5T_NATIVE_REAL, whole, temperature, error, options)

  field = 280
  field(200:300, 200:300) = 350
  do step = 0, steps - 1
    field = (field + cshift(field, 1, 1) + cshift(field, -1, 1) + cshift(field, 1, 2) + cshift(field, -1, 2))/5
    call h5sselect_hyperslab_f(whole, H5S_SELECT_SET_F, [0_hsize_t, 0_hsize_t, step], slice, error)
    call h5dwrite_f(temperature, H5T_NATIVE_REAL, field, slice, error, one, whole)
    if (error < 0) error stop 'a step could not be written'
  end do

  call h5dclose_f(temperature, error)
  ! A full disk may show only here.
  call h5fclose_f(file, error)
  if (error < 0) error stop 'the file could not be completed'
  call h5close_f(error)
end program
