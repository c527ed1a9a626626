! Each procedure sleeps, so that its call is slow, and then spoils what it was given.
module solver
  use iso_c_binding
  implicit none
  type point
    integer :: x
    real(8) :: y
  end type
  interface
    subroutine usleep(us) bind(c)
      import
      integer(c_int), value :: us
    end subroutine
  end interface
contains
  subroutine relax(sweeps, label, copied, at, field, absent, code, weight)
    integer, intent(inout) :: sweeps
    character(len=*), intent(in) :: label
    integer, value :: copied
    type(point), intent(in) :: at
    real, intent(in) :: field(:)
    integer, optional, intent(in) :: absent
    character(len=3), intent(in) :: code
    real(8), intent(in) :: weight
    call usleep(2000)
    print *, sweeps, label, copied, at, field, present(absent), code, weight
    sweeps = 0
  end subroutine

  function title(number) result(text)
    integer, intent(in) :: number
    character(len=5) :: text
    call usleep(2000)
    write (text, '(i5)') number
  end function
end module

program dummies
  use solver
  implicit none
  integer :: sweeps = 41
  character(len=15) :: label = "kettle and more"
  call relax(sweeps, label(1:6), 5, point(1, 2.5d0), [1.0, 2.0], code="K-1", weight=0.5d0)
  label = title(12)
end program
