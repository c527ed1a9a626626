! Fortran procedures in a module, outside one, and inside another.
module Solver
contains
  subroutine Relax(w)
    real(8), intent(inout) :: w
    call inner()
    call inner()
  contains
    subroutine inner()
      w = w * 0.5d0 + 1
    end subroutine
  end subroutine
end module

subroutine Smooth(w)
  real(8), intent(inout) :: w
  w = w * 0.25d0 + 3
end subroutine

program heat
  use solver
  real(8) :: w = 1
  call relax(w)
  do i = 1, 4
    call smooth(w)
  end do
end program
