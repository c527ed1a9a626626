// Rust functions that people name in many ways. Each is called a different number of times.
use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll, RawWaker, RawWakerVTable, Waker};

fn hide<T: Copy>(value: T) -> T {
    unsafe { std::ptr::read_volatile(&value) }
}

trait Shape {
    fn area(&self) -> u64;
}

struct Pool<T>(T);

impl<T: Copy> Pool<T> {
    #[inline(never)]
    fn take(&self) -> T {
        hide(self.0)
    }
}

impl<T> Shape for Pool<T> {
    #[inline(never)]
    fn area(&self) -> u64 {
        hide(3)
    }
}

impl Shape for u32 {
    #[inline(never)]
    fn area(&self) -> u64 {
        hide(5)
    }
}

#[inline(never)]
fn größe() -> u64 {
    hide(7)
}

#[inline(never)]
fn outer(n: u64) {
    let closure = |x: u64| hide(x + n);
    let closure: &dyn Fn(u64) -> u64 = hide(&closure as &dyn Fn(u64) -> u64);
    for i in 0..32 {
        closure(i);
    }
}

struct Pause(bool);

impl Future for Pause {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<()> {
        if std::mem::replace(&mut self.0, true) { Poll::Ready(()) } else { Poll::Pending }
    }
}

#[inline(never)]
async fn fetch(rounds: u64) {
    for _ in 0..rounds {
        std::thread::sleep(std::time::Duration::from_millis(1));
        Pause(false).await;
    }
}

fn idle_waker() -> RawWaker {
    static TABLE: RawWakerVTable = RawWakerVTable::new(|_| idle_waker(), |_| (), |_| (), |_| ());
    RawWaker::new(std::ptr::null(), &TABLE)
}

fn main() {
    Pool(1u8).take();
    for _ in 0..2 {
        Pool(1u64).take();
    }
    for _ in 0..4 {
        Pool(1u8).area();
    }
    for _ in 0..8 {
        3u32.area();
    }
    for _ in 0..16 {
        größe();
    }
    outer(1);

    let waker = unsafe { Waker::from_raw(idle_waker()) };
    let mut future = fetch(hide(10));
    let future = hide(&mut future as *mut dyn Future<Output = ()>);
    while unsafe { Pin::new_unchecked(&mut *future) }
        .poll(&mut Context::from_waker(&waker))
        .is_pending()
    {}
}
